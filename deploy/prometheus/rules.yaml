# Written by rules.py, which has the reasons. Test: promtool test rules rules.test.yaml
groups:
- name: otel-gate
  interval: 1m
  rules:
  - record: service:gate_production_cost:increase1h
    expr: sum by (service) (clamp_min(max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1h]))
      - max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1d] offset 1h)), 0) or
      max by (gate_process, service, model) (last_over_time(gate_production_cost_total[1h])))
  - record: service_basis:gate_judge_cost:increase1h
    expr: sum by (service, basis) (clamp_min(max by (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1h]))
      - max by (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1d] offset 1h)), 0) or max by
      (gate_process, service, basis) (last_over_time(gate_judge_cost_total[1h])))
  - record: service_verdict:gate_steps:increase1h
    expr: sum by (service, gate_verdict) (clamp_min(max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1h]))
      - max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1d] offset 1h)),
      0) or max by (gate_process, service, gate_verdict, gate_rule) (last_over_time(gate_steps_total[1h])))
  - record: service_model_side:gate_unpriced_calls:increase1h
    expr: sum by (service, model, side) (clamp_min(max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1h]))
      - max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1d] offset 1h)), 0)
      or max by (gate_process, service, model, side) (last_over_time(gate_unpriced_calls_total[1h])))
  - record: reason:gate_jobs_lost:increase1h
    expr: sum by (reason) (clamp_min(max by (gate_process, reason) (last_over_time(gate_jobs_lost_total[1h])) -
      max by (gate_process, reason) (last_over_time(gate_jobs_lost_total[1d] offset 1h)), 0) or max by (gate_process,
      reason) (last_over_time(gate_jobs_lost_total[1h])))
  - record: service:gate_steps:increase1h
    expr: sum by (service) (service_verdict:gate_steps:increase1h) > 0
  - record: service:gate_bad_steps:increase1h
    expr: sum by (service) (service_verdict:gate_steps:increase1h{gate_verdict="BAD"}) or 0 * service:gate_steps:increase1h
  - record: service:gate_unignored_bad_steps:increase1h
    expr: clamp_min(service:gate_bad_steps:increase1h - max by (service) (gate_ignored_bad_steps), 0) or service:gate_bad_steps:increase1h
  - record: service_status:gate_judge_calls:increase15m
    expr: sum by (service, status) (clamp_min(max by (gate_process, service, status) (last_over_time(gate_judge_calls_total[15m]))
      - max by (gate_process, service, status) (last_over_time(gate_judge_calls_total[1d] offset 15m)), 0) or max
      by (gate_process, service, status) (last_over_time(gate_judge_calls_total[15m])))
  - record: target_status:gate_results_sent:increase15m
    expr: sum by (target, status) (clamp_min(max by (gate_process, service, target, status) (last_over_time(gate_results_sent_total[15m]))
      - max by (gate_process, service, target, status) (last_over_time(gate_results_sent_total[1d] offset 15m)),
      0) or max by (gate_process, service, target, status) (last_over_time(gate_results_sent_total[15m])))
  - record: service_basis:gate_judge_cost_share:ratio1h
    expr: service_basis:gate_judge_cost:increase1h / on (service) group_left () (service:gate_production_cost:increase1h
      > 0)
  - record: service:gate_judge_budget:min
    expr: min by (service) (group by (gate_process, service) (gate_steps_total) * on (gate_process) group_left ()
      max by (gate_process) (gate_judge_budget))
  - alert: GateBadRateRising
    expr: (service:gate_unignored_bad_steps:increase1h >= 10) / service:gate_steps:increase1h and ((service:gate_unignored_bad_steps:increase1h
      + 3 ^ 2 / 2 - 3 * sqrt(service:gate_unignored_bad_steps:increase1h - service:gate_unignored_bad_steps:increase1h
      ^ 2 / service:gate_steps:increase1h + 3 ^ 2 / 4)) / (service:gate_steps:increase1h + 3 ^ 2) > (sum_over_time(service:gate_unignored_bad_steps:increase1h[1d:1h]
      offset 2h) + 3 ^ 2 / 2 + 3 * sqrt(sum_over_time(service:gate_unignored_bad_steps:increase1h[1d:1h] offset
      2h) - sum_over_time(service:gate_unignored_bad_steps:increase1h[1d:1h] offset 2h) ^ 2 / sum_over_time(service:gate_steps:increase1h[1d:1h]
      offset 2h) + 3 ^ 2 / 4)) / (sum_over_time(service:gate_steps:increase1h[1d:1h] offset 2h) + 3 ^ 2) + 0.01)
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of the steps of {{ $labels.service }} were BAD in the last hour,
        well above the day before.'
      description: See BAD by rule on the dashboard, or run otel-gate review.
  - alert: GateFailureRateRising
    expr: max by (service) (gate_failure_rate_change{bound="low"}) > 0.01
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The failure rate of {{ $labels.service }} is at least {{ $value | humanizePercentage }} of its conversations
        above that of the week before.
      description: Run otel-gate review to see which conversations fail.
  - alert: GateVersionFailsMore
    expr: max by (service, version) (gate_version_failure_rate_change{bound="low"}) > 0.01
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Version {{ $labels.version }} of {{ $labels.service }} fails at least {{ $value | humanizePercentage
        }} more of its conversations than the last.
      description: Run otel-gate review to compare the versions.
  - alert: GateNewProblem
    expr: max by (service, problem) (gate_problem_recent{news="new", kind!="tool_error"} or (last_over_time(gate_problem_recent{news="new",
      kind!="tool_error"}[1h]) unless on (service) gate_problems)) >= 3
    labels:
      severity: warning
    annotations:
      summary: '{{ $labels.service }} has a new problem, {{ $labels.problem }}, in {{ $value }} conversations.'
      description: Run otel-gate problems show {{ $labels.problem }}. Marking it as fixed or ignored ends this alert.
  - alert: GateProblemReopened
    expr: max by (service, problem) (gate_problem_recent{news="reopened"} or (last_over_time(gate_problem_recent{news="reopened"}[1h])
      unless on (service) gate_problems))
    labels:
      severity: warning
    annotations:
      summary: Problem {{ $labels.problem }} of {{ $labels.service }} was marked as fixed, and is back.
      description: Run otel-gate problems show {{ $labels.problem }}. Marking it as fixed or ignored ends this alert.
  - alert: GateOverBudget
    expr: service_basis:gate_judge_cost_share:ratio1h{basis="projected"} > on (service) service:gate_judge_budget:min
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Judging the uncertain steps of {{ $labels.service }} would cost {{ $value | humanizePercentage }}
        of production.
      description: The worker stays within the budget, so jobs will wait. See why steps escalate on the dashboard.
  - alert: GateQueueStalled
    expr: max((gate_queue_age_seconds > 1800 and resets(gate_queue_depth[30m]) == 0) unless on (gate_process) changes(gate_judge_outcomes_total[30m])
      > 0)
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: A queue has not shrunk in half an hour, and its oldest job has waited {{ $value | humanizeDuration
        }}.
      description: No worker is running, the judge is failing or the budget is spent. Run otel-gate queue stats.
  - alert: GateJudgeFailing
    expr: (sum by (service) (service_status:gate_judge_calls:increase15m{status!="ok"}) >= 3) / sum by (service)
      (service_status:gate_judge_calls:increase15m) > 0.5
    for: 20m
    labels:
      severity: warning
    annotations:
      summary: '{{ $value | humanizePercentage }} of the calls to the judge keep failing.'
      description: Jobs wait, or end as needs-review. The worker's log and otel-gate queue stats give the cause.
  - alert: GateResultsNotDelivered
    expr: sum by (target) (target_status:gate_results_sent:increase15m{status!="delivered"}) > 0 unless on (target)
      target_status:gate_results_sent:increase15m{status="delivered"} > 0
    for: 30m
    labels:
      severity: warning
    annotations:
      summary: No result has reached {{ $labels.target }} in half an hour of trying.
      description: It is down, refuses the worker, or lacks the spans. See the worker's log.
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
      summary: '{{ $value }} calls to {{ $labels.model }} are missing from the {{ $labels.side }} cost of {{ $labels.service
        }}.'
      description: Record their token usage, or add the model to the prices setting.
  - alert: GateRefusingSpans
    expr: max by (reason) (rate(gate_requests_refused_total{reason=~"queue|next_hop"}[5m])) > 0
    for: 10m
    labels:
      severity: critical
    annotations:
      summary: A sidecar has been refusing spans for ten minutes ({{ $labels.reason }}).
      description: Its queue or its next hop is failing, and senders will soon drop batches. See its log.
