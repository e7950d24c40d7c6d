"""`otel-gate judge ask`, `measure` and `compare`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from otel_gate.cli.judge import app
from otel_gate.judge.measure.runs import ItemMeasurement, Measurement, compare
from otel_gate.model.errors import GateError
from tests.judge.fakes import Failure, Pick, Text

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

QUESTION = {"q": {"type": "noul", "instructions": "Well?"}}


def judge_command(*arguments, stdin=None):
    return CliRunner().invoke(app, list(arguments), input=stdin, catch_exceptions=False).stdout


def write_items(*items):
    Path("items.jsonl").write_text("\n".join(json.dumps(item) for item in items))
    return "--items", "items.jsonl"


def test_ask_takes_questions_as_flags(api):
    api.script = [Pick(yes=0.2, option=1)]
    flags = ["--yes-no", "Urgent?", "--choice", "Team?=billing|support", "--score", "Mood?=calm|annoyed|angry"]
    lines = judge_command("ask", "Charged twice", "--judge", "jev", *flags).splitlines()
    assert lines[:2] == ["Urgent?  no (probability of yes 0.20)", "Team?  support (confidence 0.70)"]
    assert lines[2].startswith("Mood?  annoyed")
    assert lines[-1].startswith("jev:jev-1.14.0; calibrated; 300 tokens in, 6 out; $0.000013;")


def test_ask_reads_standard_input_and_prints_jevs_json(api):
    Path("q.json").write_text(json.dumps(QUESTION))
    printed = judge_command(
        "ask", "-", "--judge", "anthropic", "--questions", "q.json", "--format", "json", stdin="héllo"
    )
    assert json.loads(printed)["answers"] == {"q": {"type": "noul", "noul": 0.9}}
    assert "héllo" in api.requests[0].text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ask", "text", "--yes-no", "Well?"], "no judge is named"),
        (["measure"], "no judge is named"),
        (["ask", "text", "--judge", "jev"], "no question"),
        (["ask", "text", "--judge", "jev", "--choice", "Team?"], "distinct options"),
        (["ask", "text", "--judge", "jev", "--questions", "absent.json"], "absent.json: No such file"),
        (["compare", "jev", "nobody"], "unknown provider"),
    ],
)
def test_a_wrong_command_calls_nothing_though_keys_are_set(api, arguments, cause):
    with pytest.raises(GateError, match=cause):
        judge_command(*arguments)
    assert not api.requests


def test_measure_reports_each_bundled_item_and_carries_on_after_a_failure(api):
    api.script = [Pick(), Text("no"), Text("no"), Failure(429, headers={"Retry-After": "0"})]
    run = json.loads(judge_command("measure", "--judge", "anthropic", "--format", "json"))
    assert [(row["retries"], row["error"]) for row in run["items"][:3]] == [(0, None), (1, "format_error"), (1, None)]
    assert (len(run["items"]), run["failed"]) == (10, 1)
    assert (run["total"]["input_tokens"], run["total"]["retries"], run["total"]["format_failures"]) == (3300, 2, 2)


def test_measure_stops_at_a_bad_key(api):
    api.decide = lambda _: Failure(401)
    with pytest.raises(GateError, match="check TYPESAFE_API_KEY"):
        judge_command("measure", "--judge", "jev")
    assert len(api.requests) == 1


def test_a_bad_item_is_named_before_anything_is_spent(api):
    items = write_items({"state": "a", "questions": QUESTION}, {"state": "b"})
    with pytest.raises(GateError, match=r"items\.jsonl:2: .*--questions"):
        judge_command("measure", "--judge", "jev", *items)
    assert not api.requests


def test_compare_runs_one_side_after_the_other_and_names_stay_text(api):
    name = "<script>x</script>[red]\x1b[2J"
    items = write_items(*({"name": name, "state": state, "questions": QUESTION} for state in "ab"))
    api.script = [Pick(), Pick(), Text('{"q": {"answer": "yes", "confidence": 0.9}}'), Text("no"), Text("no")]
    printed = judge_command("compare", "jev", "chat:anthropic", *items, "--html", "out.html")
    assert [request.path for request in api.requests] == ["/v1/systemone"] * 2 + ["/v1/messages"] * 3
    assert "output_config" not in api.requests[-1].body
    page = Path("out.html").read_text()
    for text in (printed, page):
        assert "2 of 2 answered" in text and "1 of 2 answered" in text and "format_error" in text
        assert "only the 1 of 2 items" in text and "same model" not in text
    assert "[red]\\u001b" in printed
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_compare_warns_when_auto_resolves_to_the_other_side(api):
    assert "Both sides are the same model, jev-1.14.0" in judge_command("compare", "auto", "jev:jev-1.14.0")


def run_of(judge, working, waiting=0, tokens=10):
    row = ItemMeasurement(item="one", working_seconds=working, waiting_seconds=waiting, output_tokens=tokens, cost=None)
    return Measurement(judge, judge, [row], row, failed=0)


def test_the_slower_side_is_called_slower_whatever_it_waited():
    slow, quick = run_of("slow", 3, tokens=40), run_of("quick", 1, waiting=60)
    assert compare(slow, quick).findings == ["A is 3.0\xd7 slower than B.", "A writes 4.0\xd7 more tokens than B."]
    assert compare(quick, slow).findings[0] == "A is 3.0\xd7 faster than B."
