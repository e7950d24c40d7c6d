import gzip
import json
import os
import pty
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.check.command import check
from tests.processor.service import Service
from tests.spans import call, chat, tool

DATA = Path(__file__).parents[1] / "data"
STRUCTURED, CLEAN = DATA / "flat" / "structured.jsonl", DATA / "frameworks" / "strands" / "clean.jsonl"
PRICED = ("--judge-price", "1", "--prod-cost", "100")

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def report(*arguments, **options):
    done = check(*arguments, "--format", "json", **options)
    assert done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout) | {"exit": done.returncode}


def trace_file(*runs):
    with Service(queue=None) as service:
        for run in runs:
            service.play(*run)
    Path("spans.pb").write_bytes(encode_spans(service.spans).SerializeToString())
    return "spans.pb"


def test_structured_steps_pass_the_budget():
    expected = {"steps": 50, "ok": 29, "bad": 5, "uncertain": 16, "cost_share": 0.16, "ungated_cost_share": 0.5}
    assert (expected | {"passed": True, "exit": 0}).items() <= report(STRUCTURED, *PRICED).items()


def test_free_text_steps_fail_it():
    done = check(DATA / "flat" / "free_text.jsonl", *PRICED)
    assert done.returncode == 1
    assert (
        "FAIL: judge cost share is 50% (whole conversations 50%, ungated 50%), over the budget of 25%." in done.stdout
    )


@pytest.mark.parametrize(
    ("options", "code", "ending"),
    [
        ((), 0, "5 BAD steps, and no limit on them (--max-bad)."),
        (("--max-bad", 5), 0, "5 BAD steps, within the limit of 5."),
        (("--max-bad", 4), 1, "5 BAD steps, over the limit of 4."),
    ],
)
def test_the_last_line_gives_the_bad_count_which_can_fail_a_build(options, code, ending):
    done = check(STRUCTURED, *PRICED, *options)
    last = done.stdout.splitlines()[-1]
    assert (done.returncode, last[:4]) == (code, ["PASS", "FAIL"][code])
    assert last.endswith(f"within the budget of 25%. {ending}")
    assert report(STRUCTURED, *PRICED, *options)["passed"] is (code == 0)


def test_exactly_the_budget_passes():
    assert report(STRUCTURED, "--judge-price", "0.1", "--prod-cost", "10", "--budget", "0.16")["exit"] == 0


def test_a_file_as_windows_and_people_write_it_gives_the_same_bytes():
    typed = STRUCTURED.read_text().replace(": 200", ': "200"').replace(": true", ': "true"').replace("\n", "\r\n\r\n")
    Path("typed.jsonl.gz").write_bytes(gzip.compress(typed.encode("utf-8-sig")))
    clean = check(STRUCTURED, *PRICED).stdout
    assert check("typed.jsonl.gz", *PRICED).stdout == clean
    assert check(*PRICED, input=STRUCTURED.read_text()).stdout == clean


def test_every_output_is_identical_from_run_to_run():
    def outputs(seed):
        files = sorted(DATA.glob("frameworks/*/*.jsonl"))
        done = check(*files, "--verdicts", "v", "--html", "h", env=os.environ | {"PYTHONHASHSEED": seed})
        return done.stdout, Path("v").read_bytes(), Path("h").read_bytes()

    assert outputs("1") == outputs("2")


def test_the_output_says_which_judge_cost_was_assumed():
    assert "the model that the run itself used" in check(CLEAN).stdout
    assert "gpt-4o (judge_model)" in check(CLEAN, "--judge-model", "gpt-4o").stdout
    assert "$1 a judge call" in check(CLEAN, *PRICED).stdout


def test_a_file_given_twice_counts_once():
    once, twice = report(CLEAN), report(CLEAN, CLEAN)
    assert twice == once | {"repeated_spans": 3}


def test_verdict_lines_count_each_token_once_even_with_prod_cost():
    check(CLEAN, *PRICED, "--verdicts", "verdicts.jsonl")
    lines = [json.loads(line) for line in Path("verdicts.jsonl").read_text().splitlines()]
    assert [(line["verdict"], line["input_tokens"]) for line in lines] == [("OK", 1200), ("OK", 0), ("UNCERTAIN", 1285)]


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        ('{"output": {"ok": true}}\n{"output": \n{"status": 200}', PRICED, "input.jsonl:"),
        ('{"output": {"ok": true}}\n{"cost": -1}', PRICED, "input.jsonl:2: cost"),
        ('{"output": {}}\n{"output": {"confidence": NaN}}', PRICED, "input.jsonl:2: NaN"),
        ("", PRICED, "no steps found, as the input has no spans"),
        ('{"trace_id": "a1", "span_id": "b2", "name": "GET /", "attributes": {}}', PRICED, "no steps found. A step"),
        ('{"output": {}}', ("--judge-price", "1"), "--prod-cost"),
        ('{"output": {}}', ("--prod-cost", "1"), "--judge-price"),
        ('{"output": {}}', ("--judge-model", "house-7b"), "house-7b"),
        ('{"output": {}}', ("--prod-cost", "0"), "--prod-cost"),
        ('{"output": {}}', (*PRICED, "--budget", "-1"), "budget"),
        ('{"output": {}}', (*PRICED, "missing.jsonl"), "missing.jsonl: No such file"),
        ('{"output": {}}', (*PRICED, "--verdicts", "input.jsonl"), "is an input"),
        ('{"output": {}}', (*PRICED, "--html", "nowhere/page.html"), "nowhere/page.html"),
    ],
)
def test_bad_input_exits_2_with_its_cause(content, options, cause):
    Path("input.jsonl").write_text(content)
    done = check("input.jsonl", *options)
    assert (done.returncode, done.stdout, Path("input.jsonl").read_text()) == (2, "", content)
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_bad_input_leaves_an_earlier_verdicts_file_as_it_was():
    Path("verdicts.jsonl").write_text("earlier")
    check(STRUCTURED, "missing.jsonl", *PRICED, "--verdicts", "verdicts.jsonl")
    assert [path.read_text() for path in Path().glob("*verdicts*")] == ["earlier"]


def test_a_total_that_lacks_prices_says_so_and_escapes_the_models_name():
    done = check(trace_file([chat("3 kg"), chat("3 kg", model="house\x1b[2J")]), "--judge-price", "0")
    assert r"Production cost leaves out 1 call (house\u001b[2J)" in done.stdout


def test_following_the_advice_saves_what_it_says():
    runs = [[chat(call("weather")), tool("weather", {}, "Rain"), chat("Rain.")]] * 3
    before = report(trace_file(*runs), "--judge-model", "gpt-4o")
    [advice] = before["advice"]
    Path("otel-gate.toml").write_text(advice["text"].partition(" set ")[2])
    after = report("spans.pb", "--judge-model", "gpt-4o")
    assert (advice["steps"], after["advice"]) == (3, [])
    assert before["judge_cost"] - after["judge_cost"] == pytest.approx(advice["saving"])


@pytest.mark.parametrize("asked", [call("bash", command="make deploy"), call("powershell", line="Remove-Item x")])
def test_the_advice_never_marks_a_shell_read_only(asked):
    assert report(trace_file(*[[chat(asked), chat("Rain.")]] * 3), "--judge-price", "1")["advice"] == []


def test_the_advice_names_the_variable_that_records_content_once():
    done = check(DATA / "frameworks" / "google-adk" / "clean.jsonl")
    assert (done.stdout + done.stderr).count("CAPTURE_MESSAGE_CONTENT=SPAN_ONLY") == 1


def test_check_touches_no_queue_and_calls_no_judge_even_when_they_are_set(tmp_path):
    Path("otel-gate.toml").write_text('queue = "queue.db"\njudge = "nobody:nothing"')
    assert report(CLEAN)["steps"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["otel-gate.toml"]


def test_a_long_input_shows_progress_on_a_terminal():
    Path("long.jsonl").write_text(json.dumps({"output": {"text": "word " * 200}}).join(["", "\n"]) * 6000)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "otel_gate", "check", "long.jsonl", *PRICED]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=os.environ | {"TERM": "xterm"})
    os.set_blocking(ours, False)
    assert b"long.jsonl" in os.read(ours, 65536)


def test_the_demo_says_it_is_scripted_and_ignores_the_users_settings(tmp_path):
    environment = os.environ | {"OTEL_GATE_JUDGE": "nobody:nothing", "OTEL_GATE_QUEUE": str(tmp_path / "own.db")}
    shown = subprocess.check_output([sys.executable, "-m", "otel_gate", "demo"], env=environment, text=True)
    assert all(
        part in shown for part in ("scripted", "OK", "BAD", "UNCERTAIN", "4 conversations need 4 calls", "once, whole")
    )
    ending = shown.partition("The judge is a script too")[2]
    assert re.search(r"Does not say where to collect the bike\n +now spotted for free", ending)
    assert re.search(r"found [1-9]\d+ more faulty conversations with no judge.\n.* saved \$0\.\d*[1-9]", ending)
    assert not list(tmp_path.iterdir())


def test_the_command_tells_its_version():
    shown = subprocess.check_output([sys.executable, "-m", "otel_gate", "--version"], text=True)
    assert shown == f"otel-gate {version('otel-gate')}\n"
