"""What a judge that can write says went wrong, and what becomes of it."""

import json

import pytest

from otel_gate.model.conversation import Label
from otel_gate.model.errors import GateError, SettingsError
from otel_gate.store.labels import set_labels
from tests.judge.fakes import Pick, Text
from tests.store.helpers import batch, entries, home, job, number_in, states, step_id
from tests.worker.helpers import sound, steps
from tests.worker.test_budget_and_faults import why

CHAT = "openai:house"
LANGUAGE = {"language": "Always answer in the user's language."}


def mistake(step, what="It invents a refund.", **fields):
    return {"step": step, "later": [], "what": what, "harm": "serious"} | fields


def wrote(*mistakes):
    return Text(json.dumps({"mistakes": mistakes}))


def with_an_ok_step(first=0):
    """Step 1 is OK, and steps 2 and 3 are jobs."""
    texts = ["I promise you $450.", "It is on its way.", "Goodbye."]
    fields = [{"verdict": "OK", "state": None}, {}, {}]
    return [job(first + n, within=first, text=texts[n], **fields[n]) for n in range(3)]


def findings(queue):
    return [
        (int(step.span_id, 16), each.what, each.later)
        for conversation in queue.conversations()
        for step in conversation.steps
        for each in step.judge_findings
    ]


def test_a_finding_may_begin_at_an_ok_step_and_the_jobs_that_follow_from_it_fail(api, queue, work):
    queue.put(batch(with_an_ok_step()))
    api.script = [wrote(mistake(1, later=[2]))]
    work(judge=CHAT)
    assert findings(queue) == [(0, "It invents a refund.", [step_id(1)])]
    assert [(each.outcome, each.result.explanation) for each in entries(queue)] == [
        ("fail", "It follows from an earlier mistake: It invents a refund."),
        ("pass", None),
    ]
    [first, *_] = next(queue.conversations()).steps
    assert (first.state, first.is_fault, first.harm) == (None, True, "serious")
    assert (first.result.explanation, first.result.judge, first.result.cost) == ("It invents a refund.", CHAT, 0)
    assert [kind for kind, target, _ in first.undelivered() if target == "otlp"] == ["result"]
    set_labels(queue, {home(0): {step_id(0): Label("pass", 1.0)}})
    assert not next(queue.conversations()).steps[0].is_fault


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"mistakes": [{"step": "2", "what": " It   invents\\na refund. ", "harm": "Serious"}]}\n```',
        json.dumps({"mistakes": [mistake(2, later=[1, 2, 99], criterion="made up"), mistake(2)], "note": "done"}),
    ],
)
def test_an_untidy_reply_is_read_where_it_can_mean_one_thing(api, queue, work, reply):
    queue.put(batch(steps(3)))
    api.script = [Text(reply)]
    work(judge=CHAT)
    assert (findings(queue), len(api.requests)) == ([(1, "It invents a refund.", [])], 1)


@pytest.mark.parametrize(
    "reply", [wrote(mistake(4)), wrote(mistake(0)), wrote(mistake(1, " ")), wrote(mistake(1, harm="?")), Text("{}")]
)
def test_a_reply_that_breaks_the_form_is_asked_for_again_and_never_passes_a_step(api, queue, work, reply):
    queue.put(batch(steps(3)))
    api.decide = lambda request: reply
    work(judge=CHAT)
    assert (len(api.requests), findings(queue)) == (2, [])
    assert {(each.outcome, each.result.error_type) for each in entries(queue)} == {("needs-review", "format_error")}


def test_a_chat_that_is_read_again_does_not_get_its_findings_twice(api, queue, work):
    api.script = [wrote(mistake(1)), wrote(mistake(1, "The refund is invented.", later=[3]))]
    for some in (steps(3)[:2], steps(3)[2:]):
        queue.put(batch(some))
        work(judge=CHAT)
    assert findings(queue) == [(0, "It invents a refund.", [])]
    assert [each.outcome for each in entries(queue)] == ["fail", "pass", "fail"]


def test_judging_again_replaces_the_findings_and_keeps_the_earlier_results(api, queue, work):
    queue.put(batch(with_an_ok_step()))
    api.script = [wrote(mistake(1), mistake(2)), wrote(mistake(3, "It hangs up."))]
    work(judge=CHAT)
    assert queue.retry({home(0): [step_id(0)]}) == 2
    work(judge=CHAT)
    assert findings(queue) == [(2, "It hangs up.", [])]
    assert [result.outcome for result in entries(queue)[0].results] == ["fail", "pass"]
    assert next(queue.conversations()).steps[0].outcome is None


def test_an_identical_conversation_gets_the_findings_on_its_own_steps(api, queue, work):
    queue.put(batch([*with_an_ok_step(), *with_an_ok_step(10)]))
    api.script = [wrote(mistake(1, later=[3]))]
    work(judge=CHAT)
    assert len(api.requests) == 1
    assert findings(queue) == [(n, "It invents a refund.", [step_id(n + 2)]) for n in (0, 10)]


def test_criteria_add_to_the_rubric(api, queue, work):
    queue.put(batch(steps(2)))
    api.script = [wrote(mistake(1), mistake(2, "It answers in German.", criterion="language"))]
    work(judge=CHAT, criteria=LANGUAGE)
    instructions = api.requests[0].body["messages"][0]["content"]
    assert "nothing before it supports" in instructions and LANGUAGE["language"] in instructions
    assert [each.criterion for step in entries(queue) for each in step.findings] == ["", "language"]


@pytest.mark.parametrize(
    "criteria",
    [{"": "Be kind."}, {"kind": " "}, {"a\nb": "Be kind."}, ["Be kind."], {"judge": "openai"}, {"budget": 0.1}],
)
def test_a_criterion_that_cannot_be_asked_is_refused(settings, criteria):
    with pytest.raises(SettingsError, match="criteria"):
        settings(criteria=criteria)


def test_a_criterion_may_have_any_name(api, queue, work):
    queue.put(batch(steps(1)))
    api.script = [wrote(mistake(1, criterion="भाषा > $100"))]
    work(judge=CHAT, criteria={"भाषा > $100": "Answer in Hindi."})
    assert entries(queue)[0].findings[0].criterion == "भाषा > $100"


def test_a_decision_model_is_asked_once_about_the_other_steps_and_once_for_each_criterion(api, queue, work):
    queue.put(batch(with_an_ok_step()))
    api.decide = sound(None, 0.9, 0.9, picks={"other": "1", "breaks language": "3"})
    work(criteria=LANGUAGE)
    assert list(api.requests[0].body["questions"]) == ["2", "3", "other", "serious", "breaks language"]
    assert [each[:2] for each in findings(queue)] == [
        (0, "The judge found this step unsound."),
        (2, f"It breaks the criterion: {LANGUAGE['language']}"),
    ]
    assert [each.outcome for each in entries(queue)] == ["pass", "fail"]


def test_the_model_that_explains_joins_failures_up_and_adds_none(api, queue, work):
    queue.put(batch(steps(4)))
    written = wrote(mistake(1, later=[2, 3], harm="minor"), mistake(2, "It is rude."))
    api.decide = lambda request: sound(0.1, 0.9, 0.1, 0.1)(request) if "systemone" in request.path else written
    work(explain=CHAT)
    assert findings(queue) == [(0, "It invents a refund.", [step_id(2)]), (3, "The judge found this step unsound.", [])]
    assert [each.outcome for each in entries(queue)] == ["fail", "pass", "fail", "fail"]
    assert entries(queue)[0].harm == "minor"


def test_a_stronger_judge_that_writes_overrules_nothing_that_the_first_was_sure_of(api, queue, work):
    queue.put(batch(steps(3)))
    written = wrote(mistake(1, later=[2]), mistake(3, "It is rude."))
    api.decide = lambda request: sound(0.9, 0.5, 0.9)(request) if "systemone" in request.path else written
    work(escalate=CHAT)
    assert findings(queue) == [(1, "It invents a refund.", [])]
    assert [each.outcome for each in entries(queue)] == ["pass", "fail", "pass"]


def test_audits_are_skipped_and_counted_under_the_users_own_questions(api, queue, work, ledger, tmp_path):
    (tmp_path / "questions.json").write_text('{"polite": {"type": "noul", "instructions": "Is it polite?"}}')
    queue.put(batch([job(0, verdict="OK"), job(1, verdict="BAD"), job(2)]))
    work(questions=tmp_path / "questions.json")
    assert (list(map(number_in, api.requests)), states(queue)) == ([2], {"done": 1})
    assert queue.snapshot().events["lost"] == {"audit_skipped": 2}
    assert ledger.total("gate.jobs.lost", reason="audit_skipped") == 2


@pytest.mark.parametrize("concurrency", [1, 8])
def test_a_judge_that_garbles_most_replies_stops_the_worker_and_loses_no_job(api, queue, work, settings, concurrency):
    queue.put(batch([job(number, 0.5 - number / 1000) for number in range(100)]))
    api.decide = lambda request: Text("Hm.") if number_in(request) % 5 else Pick()
    with pytest.raises(GateError, match=r"judging has stopped.*replies could not be read"):
        work(judge=CHAT, concurrency=concurrency)
    assert len(api.requests) < 100 and "could not be read" in why(queue, settings)
    assert {each.outcome for each in entries(queue)} <= {None, "pass"}
    api.decide = lambda request: Pick()
    work(judge=CHAT)
    assert [each.outcome for each in entries(queue)] == ["pass"] * 100


def test_so_it_does_when_the_money_allows_one_call_at_a_time(api, queue, work):
    queue.put(batch([job(number) for number in range(10)]))
    api.decide = lambda request: Text("Hm.")
    with pytest.raises(GateError, match="judging has stopped"):
        work(judge=CHAT, judge_price=None, prices={"house": {"input": 0, "output": 1000}}, budget=0.008)
    assert {each.outcome for each in entries(queue)} == {None}


def test_a_judge_that_garbles_a_few_goes_on(api, queue, work):
    queue.put(batch([job(number, 0.5 - number / 1000) for number in range(40)]))
    api.decide = lambda request: Pick() if number_in(request) % 10 else Text("Hm.")
    work(judge=CHAT)
    assert [each.outcome for each in entries(queue)] == (["needs-review"] + ["pass"] * 9) * 4
