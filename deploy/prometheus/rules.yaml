# increase() loses each series' first sample, which for a short-lived process is all of it. The rules for
# counters take each process's last value less its value an hour ago, or all of it if the series is newer
# than that. docs/metrics.md has the reasoning. Test: promtool test rules rules.test.yaml
groups:
  - name: otel-gate
    interval: 1m
    rules:
      - record: service:gate_production_cost:increase1h
        expr: |
          sum by (service) (
            clamp_min(
              max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1h]))
              - max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1d] offset 1h)),
              0
            )
            or max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1h]))
          )
      - record: service_basis:gate_judge_cost:increase1h
        expr: |
          sum by (service, basis) (
            clamp_min(
              max by (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1h]))
              - max by (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1d] offset 1h)),
              0
            )
            or max by (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1h]))
          )
      - record: service_verdict:gate_steps:increase1h
        expr: |
          sum by (service, gate_verdict) (
            clamp_min(
              max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1h]))
              - max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1d] offset 1h)),
              0
            )
            or max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1h]))
          )
      - record: service_model_side:gate_unpriced_calls:increase1h
        expr: |
          sum by (service, model, side) (
            clamp_min(
              max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1h]))
              - max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1d] offset 1h)),
              0
            )
            or max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1h]))
          )
      - record: reason:gate_jobs_lost:increase1h
        expr: |
          sum by (reason) (
            clamp_min(
              max by (gate_process, reason) (last_over_time(gate_jobs_lost_total[1h]))
              - max by (gate_process, reason) (last_over_time(gate_jobs_lost_total[1d] offset 1h)),
              0
            )
            or max by (gate_process, reason) (last_over_time(gate_jobs_lost_total[1h]))
          )
      - record: service_basis:gate_judge_cost_share:ratio1h
        expr: |
          service_basis:gate_judge_cost:increase1h
          / on (service) group_left ()
          (service:gate_production_cost:increase1h > 0)
      # The lowest budget among the running gates that have seen the service.
      - record: service:gate_judge_budget:min
        expr: |
          min by (service) (
            group by (gate_process, service) (gate_steps_total)
            * on (gate_process) group_left ()
            max by (gate_process) (gate_judge_budget)
          )

      - alert: GateOverBudget
        expr: |
          service_basis:gate_judge_cost_share:ratio1h{basis="projected"}
          > on (service) service:gate_judge_budget:min
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Judging the uncertain steps of {{ $labels.service }} would cost {{ $value | humanizePercentage }} of production.
          description: The worker stays within the budget, so jobs will wait. See why steps escalate on the dashboard.
      # A queue whose oldest job is old is not stalled for that alone: the riskiest jobs go first.
      - alert: GateQueueStalled
        expr: |
          max(
            (gate_queue_age_seconds > 1800 and resets(gate_queue_depth[30m]) == 0)
            unless on (gate_process) changes(gate_judge_outcomes_total[30m]) > 0
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: A queue has not shrunk in half an hour, and its oldest job has waited {{ $value | humanizeDuration }}.
          description: No worker is running, the judge is failing or the budget is spent. Run otel-gate queue stats.
      # Recording no content can be a choice, and the dashboard shows those steps.
      - alert: GateJobsLost
        expr: reason:gate_jobs_lost:increase1h{reason!="no_content"} > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} jobs were lost in the last hour ({{ $labels.reason }}).'
          description: These steps will never be judged. Their spans were still exported.
      - alert: GateUnpricedCalls
        expr: service_model_side:gate_unpriced_calls:increase1h > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $value }} calls to {{ $labels.model }} are missing from the {{ $labels.side }} cost of {{ $labels.service }}.'
          description: Record their token usage, or add the model to the prices setting.
      # rate() will do here: only a fault that goes on matters, and the sender retries a brief one.
      - alert: GateRefusingSpans
        expr: max by (reason) (rate(gate_requests_refused_total{reason=~"queue|next_hop"}[5m])) > 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: A sidecar has been refusing spans for ten minutes ({{ $labels.reason }}).
          description: Its queue or its next hop is failing, and senders will soon drop batches. See its log.
