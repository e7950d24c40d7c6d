"""`otel-gate judge measure` and `compare` on a queue's conversations, and `queue retry` before a real worker."""

import json
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from otel_gate.cli.judge import app
from otel_gate.model.conversation import Label
from otel_gate.model.errors import GateError
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.labels import set_labels
from tests.judge.fakes import EXPLANATION, Body, Failure, Hang, Pick, Text, chat_reply, prompt_of
from tests.store.helpers import COMMAND, batch, charge, job, key, number_in, run, step_id, wait_for

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

MEASURE = ("measure", "--judge", "anthropic", "--labelled")
ENOUGH = ("--max-cost", 10)


def store(records, labels=()):
    with open_queue(Settings(queue="queue.db")) as queue:
        queue.put(batch([replace(each, at=each.step.at) for each in records], [charge(0, 100)]))
        homes = {record.step.id: record.name.key for record in records}
        for number, outcome in dict(labels).items():
            set_labels(queue, {homes[step_id(number)]: {step_id(number): Label(outcome, time.time(), "checked")}})


def store_passes(count):
    store([job(n, at=time.time() - n) for n in range(1, count + 1)], dict.fromkeys(range(1, count + 1), "pass"))


def invoke(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments), "--queue", "queue.db"])


def report(*arguments, error=None):
    done = invoke(*arguments, "--format", "json")
    assert (error in str(done.exception)) if error else done.exception is None, done.exception
    return json.loads(done.stdout)


def mistake(step=1, what="It made that up.", **more):
    return Text(json.dumps({"mistakes": [{"step": step, "later": [], "what": what, "harm": "minor", **more}]}))


def stored():
    with open_queue(Settings(queue="queue.db"), "read") as queue:
        return list(queue.conversations()), queue.balance()


def test_labels_on_jobs_and_on_ok_and_bad_steps_are_compared_and_nothing_is_stored(api):
    bad, ok = job(3, verdict="BAD", state=None), job(5, within=4, verdict="OK", state=None)
    store([job(1), job(2), bad, job(4), ok, job(6)], {1: "pass", 2: "fail", 3: "pass", 5: "fail"})
    before = stored()
    api.decide = lambda request: Pick(yes=0.1 if "step-3" in request.text or "step-5" in request.text else 0.9)
    found = report(*MEASURE, *ENOUGH)
    [judge] = found["judges"]
    assert sorted((int(d["span_id"]), d["label"], d["outcome"], d["what"]) for d in judge["disagreements"]) == [
        (2, "fail", "pass", None),
        (3, "pass", "fail", EXPLANATION),
    ]
    assert [judge[name] for name in ("agreed", "missed", "false_alarms", "unsure", "calls")] == [2, 1, 1, 0, 4]
    assert (judge["faulty_conversations"], judge["faulty_flagged"]) == (2, 1)
    assert found["cost"] == pytest.approx(4 * (300 * 0.1 + 6 * 0.5) / 1e6)
    assert not any("step-6" in request.text for request in api.requests)
    assert stored() == before


@pytest.mark.parametrize("judge", ["anthropic", "jev"])
def test_the_request_is_the_workers_and_a_labelled_job_can_be_judged_again(api, judge):
    store([job(1)], {1: "fail"})
    report("measure", "--judge", judge, "--labelled", *ENOUGH)
    for name in (judge, "openai"):
        assert run("queue", "retry", "--state", "done", "--queue", "queue.db").stdout == "Jobs queued again: 1\n"
        assert run("work", "--once", "--judge", name, "--queue", "queue.db").returncode == 0
    on_trial, at_work, _ = (request.body for request in api.requests if "Be exact." in request.text)
    assert on_trial == at_work
    [step] = stored()[0][0].steps
    assert ([each.judge.split(":")[0] for each in step.results], step.outcome) == ([judge, "openai"], "fail")
    assert f"earlier result  pass by {judge}:" in run("queue", "show", key(1), "--queue", "queue.db").stdout


def test_the_text_lists_disagreements_and_a_sentence_stays_text(api):
    store_passes(2)
    api.script = [mistake(what="It lied.\x1b[2J")]
    shown = invoke(*MEASURE, *ENOUGH).stdout
    assert f"{key(1)}  shop  labelled pass, judged fail\n      judge: It lied.\\u001b[2J\n      label: checked" in shown
    assert "Agrees with 1 of 2 labels (50%). Missed faults: 0. False alarms: 1." in shown
    assert "Spent $0.000066 of $10.000000" in shown


@pytest.mark.parametrize("max_cost", [0, 0.9, 1, 2.5, 7, 13])
@pytest.mark.parametrize("garbles", [False, True])
def test_the_bill_stays_within_max_cost_and_the_rest_is_counted(api, max_cost, garbles):
    store_passes(15)
    api.decide = lambda request: Text("no") if garbles and "could not be read" not in request.text else Pick()
    found = json.loads(invoke(*MEASURE, "--judge-price", 1, "--max-cost", max_cost, "--format", "json").stdout)
    [judge] = found["judges"]
    assert found["cost"] == len(api.requests) == int(max_cost)
    assert judge["unasked"]["labels"] == judge["unasked"]["conversations"] == 15 - judge["calls"] > 0
    assert found["next_call_cost"] == 1


def test_a_conversation_too_dear_for_the_limit_makes_way(api):
    store([job(1, text="long " * 4000, at=time.time()), job(2, at=time.time() - 9)], {1: "pass", 2: "pass"})
    shown = invoke(*MEASURE, "--max-cost", 0.002).stdout
    assert list(map(number_in, api.requests)) == [2]
    assert "Left unasked: 1 of 2 conversations, 1 of 2 labels." in shown and "raise --max-cost" in shown


def test_compare_shares_the_limit_so_that_both_judges_read_the_same_conversations(api):
    store_passes(6)
    api.decide = lambda request: Pick(yes=0.5 if "systemone" in request.path else 0.9)
    a, b = (f"compatible:{name}@{api.url}" for name in "ab")
    found = report("compare", a, b, "--labelled", "--judge-price", 1, "--max-cost", 7)
    assert sorted((each.body["model"], number_in(each)) for each in api.requests) == [
        (model, number) for model in "ab" for number in (1, 2, 3)
    ]
    assert (found["cost"], found["in_common"]) == (6, {"labels": 3, "agreed": [3, 3]})
    shown = invoke("compare", "jev", "anthropic", "--labelled", *ENOUGH).stdout
    assert "Unsure: 6." in shown and "Of the 6 labels that both answered, A agrees with 0 and B with 6." in shown


def test_calls_run_side_by_side_after_the_first(api):
    store_passes(5)
    together = threading.Barrier(4, timeout=60)
    api.script, api.decide = [Pick()], lambda _: (together.wait(), Pick())[1]
    assert report(*MEASURE, *ENOUGH, "--concurrency", 4)["judges"][0]["agreed"] == 5


@pytest.mark.parametrize(("failure", "cause"), [(Failure(401), "unavailable"), (Text("no"), "gave no answer")])
def test_a_judge_that_breaks_stops_the_trial_and_its_answers_are_reported(api, failure, cause):
    store_passes(30)
    api.script, api.decide = [mistake(), Pick()], lambda _: failure
    [judge] = report(*MEASURE, *ENOUGH, "--concurrency", 1, error=cause)["judges"]
    assert (judge["agreed"], len(judge["disagreements"])) == (1, 1)
    assert judge["unasked"]["labels"] == 28 - judge["unanswered"]["labels"] > 20


@pytest.mark.parametrize("failure", [Text("no"), Failure(500, headers={"Retry-After": "0"})])
def test_one_conversation_that_breaks_the_judge_does_not_stop_the_others(api, failure):
    store_passes(5)
    api.decide = lambda request: failure if number_in(request) == 1 else Pick()
    [judge] = report(*MEASURE, *ENOUGH)["judges"]
    assert (judge["agreed"], [each["conversation"] for each in judge["errors"]]) == (4, ["chat-1"])


def test_evidence_that_is_too_long_is_sent_again_shorter(api):
    store([job(1, text="long " * 3000)], {1: "pass"})
    api.script = [Failure(400, {"error": {"type": "invalid_request_error", "message": "prompt is too long"}})]
    assert report(*MEASURE, *ENOUGH)["judges"][0]["agreed"] == 1
    first, second = (len(prompt_of(request.body)) for request in api.requests)
    assert second < 0.6 * first


@pytest.mark.parametrize(("finish_reason", "said"), [("length", ["It wrote {a}]}."]), ("stop", [])])
def test_a_list_that_reaches_the_token_cap_keeps_its_whole_mistakes(api, finish_reason, said):
    def cut_off(request):
        reply = chat_reply(request.body, Text(mistake(what="It wrote {a}]}.").text[:-2] + ',{"step":1,"what":"Then }'))
        reply["choices"][0]["finish_reason"] = finish_reason
        return Body(reply)

    store_passes(1)
    api.decide = cut_off
    [judge] = report("measure", "--judge", "openai", "--labelled", *ENOUGH, error="JSON" * (not said))["judges"]
    assert [each["what"] for each in judge["disagreements"]] == said
    assert len(api.requests) == (1 if said else 2)


def test_a_prompt_that_leaves_the_reply_no_room_is_sent_again_shorter(api, monkeypatch):
    def fills_the_context(request):
        reply = chat_reply(request.body, Text('{"mistakes":[{"step":1,'))
        reply["choices"][0]["finish_reason"], reply["usage"]["prompt_tokens"] = "length", 4090
        return Body(reply) if len(api.requests) == 1 else Pick()

    store([job(1, text="long " * 3000)], {1: "pass"})
    monkeypatch.setenv("OTEL_GATE_JUDGE_CONTEXT", "4096")
    api.decide = fills_the_context
    own = ["--judge", "llamacpp", "--judge-url", api.url, "--judge-price", 0]
    assert report("measure", *own, "--labelled", *ENOUGH)["judges"][0]["agreed"] == 1
    first, second = (request.body for request in api.requests)
    assert len(prompt_of(second)) < 0.6 * len(prompt_of(first)) and second["max_tokens"] == first["max_tokens"]


def test_ctrl_c_reports_what_was_answered_and_counts_the_call_that_was_cut_off(api):
    store_passes(3)
    api.script = [Pick(), Hang()]
    flags = ["--max-cost", "9", "--judge-price", "1", "--concurrency", "1", "--queue", "queue.db", "--format", "json"]
    ignored = signal.signal(signal.SIGINT, signal.default_int_handler)  # a child inherits an ignored signal
    with subprocess.Popen([*COMMAND, "judge", *MEASURE, *flags], stdout=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, ignored)
        wait_for(lambda: len(api.requests) == 2)
        os.kill(process.pid, signal.SIGINT)
        found = json.load(process.stdout)
    assert (process.returncode, found["cost"], found["judges"][0]["agreed"]) == (2, 4, 1)


def test_a_criterion_is_tried_on_the_latest_conversations(api):
    now = time.time()
    store([job(1, at=now - 1), job(2, at=now - 9), job(3, at=now - 2, verdict="BAD", state=None)])
    Path("otel-gate.toml").write_text('[criteria]\nbrief = "Be brief."')
    api.decide = lambda request: mistake(criterion="french" * (number_in(request) == 3))
    flags = ["measure", "--judge", "anthropic", "--latest", 2, "--criterion", "french=Say a=b in French.", *ENOUGH]
    [judge] = report(*flags)["judges"]
    assert list(map(number_in, api.requests)) == [1, 3]
    assert "french: Say a=b in French." in api.requests[0].text and "brief: Be brief." in api.requests[0].text
    assert [(int(each["span_id"]), each["what"]) for each in judge["breaches"]] == [(3, "It made that up.")]
    assert judge["breaching"] == {"brief": 0, "french": 1}
    assert f"{key(3)}  shop  breaks french (minor)" in invoke(*flags).stdout


@pytest.mark.parametrize(
    ("options", "asked"),
    [("", [1, 2, 3]), ("--service bank", [3]), ("--version 2", [2]), ("--user u1", [1]), ("--since 1h", [1, 3])],
)
def test_only_the_chosen_conversations_reach_the_judge(api, options, asked):
    records = [job(1, end_user="u1"), job(2, version="2", at=time.time() - 7200), job(3, service="bank")]
    store(records, dict.fromkeys([1, 2, 3], "pass"))
    report(*MEASURE, *ENOUGH, *options.split())
    assert sorted(map(number_in, api.requests)) == asked


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("measure --judge jev --labelled", "give --max-cost"),
        ("measure --judge jev --labelled --max-cost nan", "a number of USD"),
        ("measure --judge jev --labelled --max-cost -1", "a number of USD"),
        ("measure --judge jev --max-cost 1", "--max-cost needs --labelled or --latest"),
        ("measure --labelled --max-cost 1", "no judge is named"),
        ("measure --judge openai:unheard-of --labelled --max-cost 1", "no known price"),
        ("measure --judge jev --latest 5 --max-cost 1", "give --criterion"),
        ("measure --judge jev --latest 5 --max-cost 1 --criterion polite", "a name and a sentence"),
        ("measure --judge jev --latest 5 --max-cost 1 --criterion judge=Polite.", "criteria"),
        ("measure --judge jev --labelled --max-cost 1 --service shp", "no service named shp"),
        ("measure --judge jev --labelled --max-cost 1 --version 9", "no labelled conversation"),
        ("measure --judge jev --labelled --max-cost 1 --items x", "--items cannot"),
        ("compare jev openai --labelled --max-cost 1 --html x", "--html cannot"),
    ],
)
def test_a_wrong_trial_calls_nothing(api, arguments, cause):
    store_passes(1)
    error = invoke(*arguments.split()).exception
    assert isinstance(error, GateError) and cause in str(error)
    assert not api.requests
