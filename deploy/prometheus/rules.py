"""Writes rules.yaml. From the repository's root: python -m deploy.prometheus.rules"""

from pathlib import Path
from typing import Any

import yaml

from deploy.promql import counted, wilson

FILE = Path(__file__).with_name("rules.yaml")
HEADER = "# Written by rules.py, which has the reasons. Test: promtool test rules rules.test.yaml\n"
SERVICE, PERCENT = "{{ $labels.service }}", "{{ $value | humanizePercentage }}"
LEAST_RISE = 0.01  # with enough traffic any rise is beyond chance, so it must also be a point or more
LEAST_BAD_STEPS = 10  # one conversation can have several
LEAST_CONVERSATIONS = 3  # of a new problem


def recordings() -> dict[str, str]:
    def last_hour(counter: str, by: str) -> str:
        return counted(counter, by=by, window="1h")

    steps = "service_verdict:gate_steps:increase1h"
    return {
        "service:gate_production_cost:increase1h": last_hour("gate.production.cost", "service"),
        "service_basis:gate_judge_cost:increase1h": last_hour("gate.judge.cost", "service, basis"),
        steps: last_hour("gate.steps", "service, gate_verdict"),
        "service_model_side:gate_unpriced_calls:increase1h": last_hour("gate.unpriced.calls", "service, model, side"),
        "reason:gate_jobs_lost:increase1h": last_hour("gate.jobs.lost", "reason"),
        "service:gate_steps:increase1h": f"sum by (service) ({steps}) > 0",
        "service:gate_bad_steps:increase1h": (
            f'sum by (service) ({steps}{{gate_verdict="BAD"}}) or 0 * service:gate_steps:increase1h'
        ),
        "service:gate_unignored_bad_steps:increase1h": (
            "clamp_min(service:gate_bad_steps:increase1h - max by (service) (gate_ignored_bad_steps), 0)"
            " or service:gate_bad_steps:increase1h"
        ),
        "service_status:gate_judge_calls:increase15m": counted("gate.judge.calls", by="service, status", window="15m"),
        "target_status:gate_results_sent:increase15m": counted("gate.results.sent", by="target, status", window="15m"),
        "service_basis:gate_judge_cost_share:ratio1h": (
            "service_basis:gate_judge_cost:increase1h"
            " / on (service) group_left () (service:gate_production_cost:increase1h > 0)"
        ),
        # The lowest budget among the running gates that have seen the service.
        "service:gate_judge_budget:min": (
            "min by (service) (group by (gate_process, service) (gate_steps_total)"
            " * on (gate_process) group_left () max by (gate_process) (gate_judge_budget))"
        ),
    }


def alert(name: str, expr: str, summary: str, advice: str, wait: str = "", severity: str = "warning") -> dict[str, Any]:
    return {
        "alert": name,
        "expr": expr,
        **({"for": wait} if wait else {}),
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": advice},
    }


def quality_alerts() -> list[dict[str, Any]]:
    bad, steps = "service:gate_unignored_bad_steps:increase1h", "service:gate_steps:increase1h"
    # The day that ended two hours ago, in hours that do not overlap. A rise takes that long to reach its own baseline.
    bad_before, steps_before = (f"sum_over_time({series}[1d:1h] offset 2h)" for series in (bad, steps))
    # Three standard errors on each side, since the test is made every minute and BAD steps come in clumps.
    at_least, at_most_before = wilson(bad, steps, "-", z=3), wilson(bad_before, steps_before, "+", z=3)
    return [
        alert(
            "GateBadRateRising",
            f"({bad} >= {LEAST_BAD_STEPS}) / {steps} and ({at_least} > {at_most_before} + {LEAST_RISE})",
            f"{PERCENT} of the steps of {SERVICE} were BAD in the last hour, well above the day before.",
            "See BAD by rule on the dashboard, or run otel-gate review.",
            wait="10m",
        ),
        alert(
            "GateFailureRateRising",
            f'max by (service) (gate_failure_rate_change{{bound="low"}}) > {LEAST_RISE}',
            f"The failure rate of {SERVICE} is at least {PERCENT} of its conversations above that of the week before.",
            "Run otel-gate review to see which conversations fail.",
            wait="15m",
        ),
        alert(
            "GateVersionFailsMore",
            f'max by (service, version) (gate_version_failure_rate_change{{bound="low"}}) > {LEAST_RISE}',
            f"Version {{{{ $labels.version }}}} of {SERVICE} fails at least {PERCENT} more of its conversations"
            " than the last.",
            "Run otel-gate review to compare the versions.",
            wait="15m",
        ),
    ]


def problem_alerts() -> list[dict[str, Any]]:
    """They have no `for`: a worker that runs once reports only once, and the hour keeps them up until its next run."""

    def conversations(where: str) -> str:
        series = f"gate_problem_recent{{{where}}}"
        stopped = f"last_over_time({series}[1h]) unless on (service) gate_problems"
        return f"max by (service, problem) ({series} or ({stopped}))"

    problem = "{{ $labels.problem }}"
    advice = f"Run otel-gate problems show {problem}. Marking it as fixed or ignored ends this alert."
    return [
        alert(
            "GateNewProblem",
            conversations('news="new", kind!="tool_error"') + f" >= {LEAST_CONVERSATIONS}",
            f"{SERVICE} has a new problem, {problem}, in {{{{ $value }}}} conversations.",
            advice,
        ),
        alert(
            "GateProblemReopened",
            conversations('news="reopened"'),
            f"Problem {problem} of {SERVICE} was marked as fixed, and is back.",
            advice,
        ),
    ]


def operating_alerts() -> list[dict[str, Any]]:
    calls, sent = "service_status:gate_judge_calls:increase15m", "target_status:gate_results_sent:increase15m"
    failed_calls = f'sum by (service) ({calls}{{status!="ok"}})'
    return [
        alert(
            "GateOverBudget",
            'service_basis:gate_judge_cost_share:ratio1h{basis="projected"}'
            " > on (service) service:gate_judge_budget:min",
            f"Judging the uncertain steps of {SERVICE} would cost {PERCENT} of production.",
            "The worker stays within the budget, so jobs will wait. See why steps escalate on the dashboard.",
            wait="15m",
        ),
        # A queue whose oldest job is old is not stalled for that alone: the riskiest jobs go first.
        alert(
            "GateQueueStalled",
            "max((gate_queue_age_seconds > 1800 and resets(gate_queue_depth[30m]) == 0)"
            " unless on (gate_process) changes(gate_judge_outcomes_total[30m]) > 0)",
            "A queue has not shrunk in half an hour, and its oldest job has waited {{ $value | humanizeDuration }}.",
            "No worker is running, the judge is failing or the budget is spent. Run otel-gate queue stats.",
            wait="15m",
        ),
        # It waits for longer than the window, so that one burst of errors cannot raise it.
        alert(
            "GateJudgeFailing",
            f"({failed_calls} >= 3) / sum by (service) ({calls}) > 0.5",
            f"{PERCENT} of the calls to the judge keep failing.",
            "Jobs wait, or end as needs-review. The worker's log and otel-gate queue stats give the cause.",
            wait="20m",
        ),
        alert(
            "GateResultsNotDelivered",
            f'sum by (target) ({sent}{{status!="delivered"}}) > 0 unless on (target) {sent}{{status="delivered"}} > 0',
            "No result has reached {{ $labels.target }} in half an hour of trying.",
            "It is down, refuses the worker, or lacks the spans. See the worker's log.",
            wait="30m",
        ),
        # Recording no content can be a choice, and the dashboard shows those steps.
        alert(
            "GateJobsLost",
            'reason:gate_jobs_lost:increase1h{reason!="no_content"} > 0',
            "{{ $value }} jobs were lost in the last hour ({{ $labels.reason }}).",
            "These steps will never be judged. Their spans were still exported.",
        ),
        alert(
            "GateUnpricedCalls",
            "service_model_side:gate_unpriced_calls:increase1h > 0",
            "{{ $value }} calls to {{ $labels.model }} are missing from the {{ $labels.side }} cost of "
            f"{SERVICE}.",
            "Record their token usage, or add the model to the prices setting.",
        ),
        # rate() will do here: only a fault that goes on matters, and the sender retries a brief one.
        alert(
            "GateRefusingSpans",
            'max by (reason) (rate(gate_requests_refused_total{reason=~"queue|next_hop"}[5m])) > 0',
            "A sidecar has been refusing spans for ten minutes ({{ $labels.reason }}).",
            "Its queue or its next hop is failing, and senders will soon drop batches. See its log.",
            wait="10m",
            severity="critical",
        ),
    ]


def render() -> str:
    records = [{"record": name, "expr": expr} for name, expr in recordings().items()]
    alerts = [*quality_alerts(), *problem_alerts(), *operating_alerts()]
    group = {"name": "otel-gate", "interval": "1m", "rules": [*records, *alerts]}
    return HEADER + yaml.safe_dump({"groups": [group]}, sort_keys=False, width=110)


if __name__ == "__main__":
    FILE.write_text(render())
