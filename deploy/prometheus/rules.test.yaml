rule_files: [rules.yaml]
evaluation_interval: 1m

tests:
  - name: cost share divides the totals of replicas and keeps a process that was scraped only once
    interval: 1m
    input_series:
      - {series: 'gate_production_cost_total{gate_process="a",service="shop",model="m"}', values: 10+10x8}
      - {series: 'gate_judge_cost_total{gate_process="a",service="shop",basis="projected"}', values: 1+1x8}
      - {series: 'gate_production_cost_total{gate_process="b",service="shop",model="m"}', values: _ _ 10 stale}
      - {series: 'gate_judge_cost_total{gate_process="b",service="shop",basis="projected"}', values: _ _ 11 stale}
    promql_expr_test:
      - expr: service_basis:gate_judge_cost_share:ratio1h
        eval_time: 8m
        exp_samples:
          - {labels: 'service_basis:gate_judge_cost_share:ratio1h{service="shop",basis="projected"}', value: 0.2}

  - name: a restart whose first sample is above the last one before it loses nothing
    interval: 1m
    input_series:
      - {series: 'gate_production_cost_total{instance="x",gate_process="a",service="shop",model="m"}', values: 1 2 3 stale}
      - {series: 'gate_production_cost_total{instance="x",gate_process="b",service="shop",model="m"}', values: _ _ _ 5 6}
    promql_expr_test:
      - expr: service:gate_production_cost:increase1h
        eval_time: 4m
        exp_samples:
          - {labels: 'service:gate_production_cost:increase1h{service="shop"}', value: 9}

  - name: only the last hour counts, once, though scrapes failed at its start and the Collector was replaced
    interval: 1m
    input_series:
      - {series: 'gate_production_cost_total{pod="old",gate_process="a",service="shop",model="m"}', values: 0+1x50 stale}
      - {series: 'gate_production_cost_total{pod="new",gate_process="a",service="shop",model="m"}', values: _x70 70+1x50}
      - {series: 'gate_production_cost_total{pod="gate",gate_process="a",service="shop",model="m"}', values: _x70 70+1x50}
    promql_expr_test:
      - expr: service:gate_production_cost:increase1h
        eval_time: 120m
        exp_samples:
          - {labels: 'service:gate_production_cost:increase1h{service="shop"}', value: 70}

  - name: each service is held to the budget of its own gates
    interval: 1m
    input_series:
      - {series: 'gate_production_cost_total{gate_process="a",service="shop",model="m"}', values: 10+10x30}
      - {series: 'gate_judge_cost_total{gate_process="a",service="shop",basis="projected"}', values: 3+3x30}
      - {series: 'gate_steps_total{gate_process="a",service="shop"}', values: 1+1x30}
      - {series: 'gate_judge_budget{gate_process="a"}', values: 0.25+0x30}
      - {series: 'gate_production_cost_total{gate_process="b",service="bank",model="m"}', values: 10+10x30}
      - {series: 'gate_judge_cost_total{gate_process="b",service="bank",basis="projected"}', values: 3+3x30}
      - {series: 'gate_judge_cost_total{gate_process="b",service="bank",basis="ungated"}', values: 9+9x30}
      - {series: 'gate_steps_total{gate_process="b",service="bank"}', values: 1+1x30}
      - {series: 'gate_judge_budget{gate_process="b"}', values: 0.5+0x30}
    alert_rule_test:
      - {alertname: GateOverBudget, eval_time: 10m}
      - alertname: GateOverBudget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: shop, severity: warning}
            exp_annotations:
              summary: Judging the uncertain steps of shop would cost 30% of production.
              description: The worker stays within the budget, so jobs will wait. See why steps escalate on the dashboard.

  - name: a queue that never shrinks is stalled, once for all its replicas, while another is worked
    interval: 1m
    input_series:
      - {series: 'gate_queue_depth{gate_process="a"}', values: 1+1x60}
      - {series: 'gate_queue_age_seconds{gate_process="a"}', values: 0+60x60}
      - {series: 'gate_queue_depth{gate_process="b"}', values: 1+1x60}
      - {series: 'gate_queue_age_seconds{gate_process="b"}', values: 0+60x60}
      - {series: 'gate_judge_outcomes_total{gate_process="c",outcome="pass"}', values: 1+1x60}
    alert_rule_test:
      - {alertname: GateQueueStalled, eval_time: 40m}
      - alertname: GateQueueStalled
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A queue has not shrunk in half an hour, and its oldest job has waited 50m 0s.
              description: No worker is running, the judge is failing or the budget is spent. Run otel-gate queue stats.

  - name: an old job is no stall while its queue shrinks or its process judges
    interval: 1m
    input_series:
      - {series: 'gate_queue_depth{gate_process="a"}', values: 100-1x60}
      - {series: 'gate_queue_age_seconds{gate_process="a"}', values: 0+60x60}
      - {series: 'gate_queue_depth{gate_process="b"}', values: 1+1x60}
      - {series: 'gate_queue_age_seconds{gate_process="b"}', values: 0+60x60}
      - {series: 'gate_judge_outcomes_total{gate_process="b",outcome="pass"}', values: 1+1x60}
    alert_rule_test:
      - {alertname: GateQueueStalled, eval_time: 60m}

  - name: the very first loss and unpriced call raise alerts, which clear after an hour
    interval: 1m
    input_series:
      - {series: 'gate_jobs_lost_total{gate_process="a",reason="shed"}', values: _ _ 4+0x70}
      - {series: 'gate_jobs_lost_total{gate_process="a",reason="no_content"}', values: 1+1x70}
      - {series: 'gate_unpriced_calls_total{gate_process="a",service="shop",model="m",side="production"}', values: _ _ 2+0x70}
    alert_rule_test:
      - alertname: GateJobsLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {reason: shed, severity: warning}
            exp_annotations:
              summary: 4 jobs were lost in the last hour (shed).
              description: These steps will never be judged. Their spans were still exported.
      - alertname: GateUnpricedCalls
        eval_time: 3m
        exp_alerts:
          - exp_labels: {service: shop, model: m, side: production, severity: warning}
            exp_annotations:
              summary: 2 calls to m are missing from the production cost of shop.
              description: Record their token usage, or add the model to the prices setting.
      - {alertname: GateJobsLost, eval_time: 65m}
      - {alertname: GateUnpricedCalls, eval_time: 65m}

  - name: a sidecar that keeps refusing spans raises an alert, and a brief fault does not
    interval: 1m
    input_series:
      - {series: 'gate_requests_refused_total{gate_process="a",reason="next_hop"}', values: 1+1x20}
      - {series: 'gate_requests_refused_total{gate_process="a",reason="queue"}', values: 1 2 3+0x18}
    alert_rule_test:
      - {alertname: GateRefusingSpans, eval_time: 5m}
      - alertname: GateRefusingSpans
        eval_time: 15m
        exp_alerts:
          - exp_labels: {reason: next_hop, severity: critical}
            exp_annotations:
              summary: A sidecar has been refusing spans for ten minutes (next_hop).
              description: Its queue or its next hop is failing, and senders will soon drop batches. See its log.

  - name: a rise in BAD steps raises an alert, and not a steady high rate, a few steps or an ignored problem
    interval: 1m
    input_series:
      - {series: 'gate_steps_total{gate_process="a",service="shop",gate_verdict="OK",gate_rule="r"}', values: 0+20x300 6016+16x90}
      - {series: 'gate_steps_total{gate_process="a",service="shop",gate_verdict="BAD",gate_rule="r"}', values: _x301 4+4x90}
      - {series: 'gate_ignored_bad_steps{gate_process="a",service="shop"}', values: 0+0x390}
      - {series: 'gate_steps_total{gate_process="a",service="ignored",gate_verdict="OK",gate_rule="r"}', values: 0+20x300 6016+16x90}
      - {series: 'gate_steps_total{gate_process="a",service="ignored",gate_verdict="BAD",gate_rule="r"}', values: _x301 4+4x90}
      - {series: 'gate_ignored_bad_steps{gate_process="a",service="ignored"}', values: 0+0x300 4+4x59 240+0x30}
      - {series: 'gate_steps_total{gate_process="a",service="steady",gate_verdict="OK",gate_rule="r"}', values: 0+10x390}
      - {series: 'gate_steps_total{gate_process="a",service="steady",gate_verdict="BAD",gate_rule="r"}', values: 0+10x390}
      - {series: 'gate_steps_total{gate_process="a",service="quiet",gate_verdict="OK",gate_rule="r"}', values: 0+1x240 240+0x150}
      - {series: 'gate_steps_total{gate_process="a",service="quiet",gate_verdict="BAD",gate_rule="r"}', values: 0+0.1x240 24+0x90 26+0x60}
      - {series: 'gate_steps_total{gate_process="a",service="new",gate_verdict="BAD",gate_rule="r"}', values: _x301 9+9x90}
    alert_rule_test:
      - {alertname: GateBadRateRising, eval_time: 300m}
      - alertname: GateBadRateRising
        eval_time: 370m
        exp_alerts:
          - exp_labels: {service: shop, severity: warning}
            exp_annotations:
              summary: 20% of the steps of shop were BAD in the last hour, well above the day before.
              description: See BAD by rule on the dashboard, or run otel-gate review.

  - name: a failure rate raises an alert only when its rise is beyond doubt, and once for all workers
    interval: 1m
    input_series:
      - {series: 'gate_failure_rate_change{gate_process="a",service="shop",bound="low"}', values: 0.04+0x20}
      - {series: 'gate_failure_rate_change{gate_process="b",service="shop",bound="low"}', values: 0.04+0x20}
      - {series: 'gate_failure_rate_change{gate_process="a",service="bank",bound="low"}', values: -0.02+0x20}
      - {series: 'gate_failure_rate_change{gate_process="a",service="bank",bound="estimate"}', values: 0.2+0x20}
      - {series: 'gate_version_failure_rate_change{gate_process="a",service="bank",version="2",bound="low"}', values: 0.1+0x20}
      - {series: 'gate_version_failure_rate_change{gate_process="a",service="shop",version="7",bound="low"}', values: 0.001+0x20}
    alert_rule_test:
      - {alertname: GateFailureRateRising, eval_time: 10m}
      - alertname: GateFailureRateRising
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: shop, severity: warning}
            exp_annotations:
              summary: The failure rate of shop is at least 4% of its conversations above that of the week before.
              description: Run otel-gate review to see which conversations fail.
      - alertname: GateVersionFailsMore
        eval_time: 20m
        exp_alerts:
          - exp_labels: {service: bank, version: "2", severity: warning}
            exp_annotations:
              summary: Version 2 of bank fails at least 10% more of its conversations than the last.
              description: Run otel-gate review to compare the versions.

  - name: a judge that keeps erring raises an alert, and neither a burst nor a few errors do
    interval: 1m
    input_series:
      - {series: 'gate_judge_calls_total{gate_process="a",service="shop",status="ok"}', values: 50+0x60}
      - {series: 'gate_judge_calls_total{gate_process="a",service="shop",status="unavailable"}', values: _x10 1+1x50}
      - {series: 'gate_judge_calls_total{gate_process="a",service="burst",status="unavailable"}', values: _x21 40+0x40}
      - {series: 'gate_judge_calls_total{gate_process="a",service="few",status="ok"}', values: 9+9x60}
      - {series: 'gate_judge_calls_total{gate_process="a",service="few",status="refused"}', values: 1+1x60}
    alert_rule_test:
      - {alertname: GateJudgeFailing, eval_time: 30m}
      - alertname: GateJudgeFailing
        eval_time: 42m
        exp_alerts:
          - exp_labels: {service: shop, severity: warning}
            exp_annotations:
              summary: 100% of the calls to the judge keep failing.
              description: Jobs wait, or end as needs-review. The worker's log and otel-gate queue stats give the cause.

  - name: a target that takes nothing raises an alert, and one that lacks only some spans does not
    interval: 1m
    input_series:
      - {series: 'gate_results_sent_total{gate_process="a",service="s",target="mlflow",status="failed"}', values: 1+1x40}
      - {series: 'gate_results_sent_total{gate_process="a",service="s",target="phoenix",status="early"}', values: 5+5x40}
      - {series: 'gate_results_sent_total{gate_process="a",service="s",target="phoenix",status="delivered"}', values: 1+1x40}
    alert_rule_test:
      - {alertname: GateResultsNotDelivered, eval_time: 25m}
      - alertname: GateResultsNotDelivered
        eval_time: 35m
        exp_alerts:
          - exp_labels: {target: mlflow, severity: warning}
            exp_annotations:
              summary: No result has reached mlflow in half an hour of trying.
              description: It is down, refuses the worker, or lacks the spans. See the worker's log.

  - name: a new problem alerts once it recurs and until it is ignored, and a tool's error does not
    interval: 1m
    input_series:
      - {series: 'gate_problems{gate_process="a",service="shop",state="open"}', values: 2+0x30}
      - {series: 'gate_problem_recent{gate_process="a",service="shop",problem="0a",kind="mistake",news="new"}', values: 2+0x9 4+0x9 stale}
      - {series: 'gate_problem_recent{gate_process="b",service="shop",problem="0a",kind="mistake",news="new"}', values: 2+0x9 4+0x9 stale}
      - {series: 'gate_problem_recent{gate_process="a",service="shop",problem="0b",kind="tool_error",news="new"}', values: 90+0x30}
    alert_rule_test:
      - {alertname: GateNewProblem, eval_time: 5m}
      - alertname: GateNewProblem
        eval_time: 12m
        exp_alerts:
          - exp_labels: {service: shop, problem: 0a, severity: warning}
            exp_annotations:
              summary: shop has a new problem, 0a, in 4 conversations.
              description: Run otel-gate problems show 0a. Marking it as fixed or ignored ends this alert.
      - {alertname: GateNewProblem, eval_time: 22m}
      - {alertname: GateProblemReopened, eval_time: 12m}

  - name: a reopened problem alerts at once, and for an hour after a worker that ran once
    interval: 1m
    input_series:
      - {series: 'gate_problems{gate_process="a",service="shop",state="open"}', values: 1 stale}
      - {series: 'gate_problem_recent{gate_process="a",service="shop",problem="0a",kind="rule",news="reopened"}', values: 1 stale}
    alert_rule_test:
      - alertname: GateProblemReopened
        eval_time: 30m
        exp_alerts:
          - exp_labels: {service: shop, problem: 0a, severity: warning}
            exp_annotations:
              summary: Problem 0a of shop was marked as fixed, and is back.
              description: Run otel-gate problems show 0a. Marking it as fixed or ignored ends this alert.
      - {alertname: GateProblemReopened, eval_time: 65m}
