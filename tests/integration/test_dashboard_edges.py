"""The dashboard's queries on series that live traffic would take hours to make, evaluated by promtool."""

import json
import subprocess

import pytest

from tests.integration.dashboard import PANELS

PRODUCTION = 'gate_production_cost_total{gate_process="a",service="s",model="m"}'
PROJECTED = 'gate_judge_cost_total{gate_process="a",service="s",basis="projected"}'
UNPRICED = 'gate_unpriced_calls_total{gate_process="a",service="s",model="m",side="judge"}'
RATE = 'gate_failure_rate{{gate_process="{}",service="s",bound="estimate"}}'.format
SIZE = 'gate_failure_rate_conversations{{gate_process="{}",service="s"}}'.format
CASES = {
    "queues of their own are weighted by their conversations, and a stopped worker is left out": (
        "Failure rate",
        {RATE("a"): "0.5+0x120", SIZE("a"): "100+0x120", RATE("b"): "0+0x120", SIZE("b"): "300+0x120"}
        | {RATE("c"): "1+0x90 stale", SIZE("c"): "900+0x90 stale"},
        0.125,
    ),
    "a queue with no estimate does not count as sound": (
        "Failure rate",
        {RATE("a"): "0.5+0x120", SIZE("a"): "100+0x120", SIZE("b"): "300+0x120"},
        0.5,
    ),
    "a worker that ran once still shows": (
        "Failure rate",
        {RATE("a"): "_x80 0.25 stale", SIZE("a"): "_x80 8 stale"},
        0.25,
    ),
    "nothing escalated is zero": ("Cost share", {PRODUCTION: "1+1x120", PROJECTED: "0+0x120"}, 0),
    "an unpriced judge is unknown": (
        "Cost share",
        {PRODUCTION: "1+1x120", PROJECTED: "0+0x120", UNPRICED: "1+1x120"},
        None,
    ),
    "no production cost in the range is unknown": ("Cost share", {PRODUCTION: "5+0x120", PROJECTED: "1+1x120"}, None),
    "a gap in scrapes at the start of the range does not bring in older cost": (
        "Cost share",
        {PRODUCTION: "100+0x20 stale _x59 110+0x39", PROJECTED: "90+0x20 stale _x59 91+0x39"},
        0.1,
    ),
    "a raised budget replaces the stopped process's": (
        "Budget",
        {
            'gate_judge_budget{gate_process="a"}': "0.1+0x90 stale",
            'gate_steps_total{gate_process="a",service="s"}': "1+1x90 stale",
            'gate_judge_budget{gate_process="b"}': "_x92 0.3+0x28",
            'gate_steps_total{gate_process="b",service="s"}': "_x92 1+1x28",
        },
        0.3,
    ),
}


@pytest.mark.parametrize(("title", "series", "value"), CASES.values(), ids=CASES)
def test_a_panel_shows_what_happened_in_the_last_hour_of_two(tmp_path, title, series, value):
    query = PANELS[title]["targets"][0]["expr"].replace("$__range", "3600s").replace("$service", "s")
    expected = (
        [] if value is None else [{"labels": '{service="s"}' if title == "Failure rate" else "{}", "value": value}]
    )
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "2h", "exp_samples": expected}],
    }
    (tmp_path / "test.json").write_text(json.dumps({"tests": [test]}))
    done = subprocess.run(["promtool", "test", "rules", tmp_path / "test.json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
