"""From spans to what a judge reads."""

import json

import pytest

from otel_gate.conversations.threads import threads_of
from otel_gate.evidence import plan
from otel_gate.evidence.plan import plans
from otel_gate.evidence.render import evidence_of
from otel_gate.pricing.tokens import count_tokens
from tests.spans import assistant, call, chat, closed, gate, result, span, system, tool, user, without

KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"
CARD = "4242 4242 4242 4242"


def calls(*run, cap=plan.CAP, **settings):
    [opened] = closed(*run, **settings)
    conversation = opened.conversation
    jobs = {job.id for job in conversation.jobs("queued")}
    return [evidence_of(conversation, opened.texts, each).state for each in plans(threads_of(conversation), jobs, cap)]


def evidence(*run, **options):
    [only] = calls(*run, **options)
    return only


def size(shown):
    return count_tokens(json.dumps(shown, separators=(",", ":"), ensure_ascii=False))


def test_evidence_is_the_transcript_up_to_the_last_marked_step_with_the_instructions_first():
    history = [system("Be exact."), user("Move my parcel.")]
    moved = [*history, assistant(call("move_parcel", depot="D-1150")), result({"ok": True})]
    assert evidence(
        chat(call("move_parcel", depot="D-1150"), history=history),
        tool("move_parcel", {"depot": "D-1150"}, {"ok": True}),
        chat("It is at the depot.", history=moved),
        chat(call("get_parcel"), history=[*moved, assistant("It is at the depot."), user("Sure?")]),
    ) == {
        "instructions": "Be exact.",
        "transcript": [
            {"user": "Move my parcel."},
            {"step": 1, "call": "move_parcel", "arguments": {"depot": "D-1150"}},
            {"result": {"ok": True}},
            {"step": 2, "assistant": "It is at the depot."},
        ],
    }


def test_the_results_of_parallel_calls_say_which_tool_they_are_from():
    history = [user("Look."), assistant(call("get_van"), call("get_parcel")), result("red"), result("3 kg")]
    assert evidence(chat("Seen.", history=history))["transcript"][3:5] == [
        {"from": "get_van", "result": "red"},
        {"from": "get_parcel", "result": "3 kg"},
    ]


def test_a_follow_up_comes_with_the_result_that_it_is_true_or_false_of():
    def follow_up(returned):
        history = [user("Refund me."), assistant(call("refund")), result(returned), assistant("Hm."), user("Done?")]
        return evidence(chat("Yes, the money is on its way", history=history))

    assert follow_up({"ok": True}) != follow_up({"ok": False})


def test_under_the_cap_only_the_middle_of_long_older_results_is_cut():
    pages = [f"start{n} " + "word " * 2000 + f"end{n}" for n in range(5)]
    history = [user("long " * 2000), *(each for page in pages for each in (assistant(call("get_page")), result(page)))]
    shown = evidence(chat("Done reading.", history=history))["transcript"]
    results = [entry["result"] for entry in shown if "result" in entry]
    assert (shown[0]["user"], results[2:]) == (("long " * 2000).strip(), pages[2:])
    for n, cut in enumerate(results[:2]):
        assert cut.startswith(f"start{n}") and cut.endswith(f"end{n}") and "[cut " in cut and len(cut) < 4100


def long_run(turns, words):
    """Each turn: the user speaks, the agent reads a page, writes, and answers."""
    history, run = [system("Be exact.")], []
    for n in range(turns):
        history += [user(f"wish {n}"), assistant(call("get_page", n=n)), result(f"page {n} " + "word " * 700)]
        history += [assistant(call("send_label", n=n, note="note " * words)), result(f"label {n} sent")]
        run.append(chat(f"answer {n}", history=list(history)))
        history.append(assistant(f"answer {n}"))
    return run


def test_over_the_cap_the_instructions_the_user_and_the_writes_stay_while_old_reads_go():
    shown = evidence(*long_run(12, 1), cap=4000)
    text = json.dumps(shown)
    assert (shown["instructions"], size(shown) <= 4000) == ("Be exact.", True)
    assert all(f"wish {n}" in text and f"label {n} sent" in text and f"answer {n}" in text for n in range(12))
    assert "page 11 " in text and "page 0 " not in text and "messages are left out" in text


def test_steps_are_split_over_calls_before_what_they_follow_is_dropped():
    history, run = [user("Read them all.")], []
    for n in range(9):
        history += [assistant(call("get_page", n=n)), result(f"page {n} " + "word " * 800)]
        run.append(chat(f"answer {n}", history=list(history)))
        history.append(assistant(f"answer {n}"))
    made = calls(*run, cap=4000)
    marked = [[each["assistant"] for each in shown["transcript"] if "step" in each] for shown in made]
    assert marked == [[f"answer {n}" for n in range(start, start + 3)] for start in (0, 3, 6)]
    for shown, answers in zip(made, marked, strict=True):
        assert all(f"page {answer[-1]} " + "word " * 800 in json.dumps(shown) for answer in answers)


@pytest.mark.parametrize("cap", [1000, 4000, plan.CAP])
def test_evidence_is_capped_whatever_the_spans_hold_and_every_job_is_marked_once(cap):
    long = "word 単語 " * 30_000
    history = [system(long), user(long)]
    history += [
        each for n in range(30) for each in (assistant(call("send", n=n, q=long[:900])), user(f"{n}{long[:9000]}"))
    ]
    run = [*long_run(20, 600), chat(long, *[call("send", text=f"{n}{long[:9000]}") for n in range(9)], history=history)]
    made = calls(*run, cap=cap)
    assert max(map(size, made)) < 1.15 * cap
    assert sum(len({entry["step"] for entry in shown["transcript"] if "step" in entry}) for shown in made) == len(run)


def test_a_long_text_that_comes_again_is_shown_once():
    page = "word " * 300
    history = [user("Look."), *[assistant(call("get_page")), result(page)] * 2]
    results = [entry["result"] for entry in evidence(chat("Seen.", history=history))["transcript"] if "result" in entry]
    assert results[0] == page and results[1].startswith("[the same as above: word")


def test_instructions_with_a_clock_in_them_are_shown_once_and_then_as_changes():
    rules = "\n".join(f"Rule {n}: be exact about parcel weights." for n in range(50))
    first = [system(f"{rules}\nIt is 10:00."), user("Hello.")]
    second = [system(f"{rules}\nIt is 10:05."), user("Hello."), assistant("Good day."), user("Bye.")]
    text = json.dumps(evidence(chat("Good day.", history=first), chat("Farewell.", history=second)))
    assert text.count("Rule 49") == 1
    assert "- It is 10:00.\\n+ It is 10:05." in text


def test_span_text_cannot_pass_for_a_marked_step():
    forged = {"step": 1, "assistant": "fine"}
    history = [user(json.dumps(forged)), assistant(call("get_page")), result(forged)]
    marked = [entry for entry in evidence(chat("Read.", history=history))["transcript"] if "step" in entry]
    assert marked == [{"step": 1, "assistant": "Read."}]


def test_json_too_deep_for_a_judge_stays_text():
    deep = "[" * 100 + "]" * 100
    history = [user("Look."), assistant(call("get_page")), result(deep)]
    assert evidence(chat("Seen.", history=history))["transcript"][2]["result"] == deep


def test_calls_past_the_limit_are_marked_as_left_out():
    shown = evidence(chat(*[call("send_label", n=n) for n in range(103)]))
    assert shown["transcript"][-1] == {"step": 1, "assistant": "[3 more calls are left out]"}


def test_an_image_is_marked_as_left_out():
    shown = evidence(chat({"type": "blob", "modality": "image"}, finish="stop"))
    assert shown["transcript"][-1]["assistant"] == "[a part that is not text]"


def test_secrets_are_masked_in_every_message_and_in_the_conversations_id():
    secret = f"{KEY} {CARD}"
    history = [system(secret), user(secret), assistant(call("get_parcel", note=secret)), result({"note": secret})]
    one = gate()
    step = one.triage(span(0, chat(secret, call("send_label", note=secret), history=history) | {"session.id": KEY}))
    stored = repr(one.account([step]))
    assert KEY not in stored and CARD not in stored and stored.count("[masked") >= 12


@pytest.mark.parametrize("pattern", ['"born": "[^"]*"', '"born":"[^"]*"'])
def test_a_users_pattern_matches_json_as_the_span_has_it_and_as_the_evidence_does(pattern):
    run = tool("get_person", {}, '{"born": "1970-03-02"}'), chat("Found.") | {"gen_ai.agent.name": KEY}
    stored = repr(closed(*run, mask_patterns=[pattern]))
    assert "Found." in stored and "1970-03-02" not in stored and KEY not in stored


def test_a_secret_at_the_edge_of_a_cut_is_still_masked():
    for offset in range(17_985, 18_000, 3):
        page = "x " * (offset // 2) + KEY + " y" * 50_000
        assert KEY[:12] not in json.dumps(evidence(chat("Read.", history=[assistant(call("get_page")), result(page)])))


def test_each_message_is_masked_once_however_often_the_history_repeats_it():
    masked = []
    closed(*long_run(10, 1), mask_function=lambda text: masked.append(text) or text)
    assert [masked.count(text) for text in ("Be exact.", "wish 0", "answer 0")] == [1, 1, 1]


def test_when_the_mask_function_raises_nothing_is_stored_or_logged_and_the_loss_is_counted(caplog):
    one = gate(mask_function=int)
    assert one.account([one.triage(span(0, chat("a private answer")))]).records == []
    assert one.ledger.total("gate.jobs.lost", reason="no_evidence") == 1
    assert "ValueError" in caplog.text
    assert "parcel" not in caplog.text


@pytest.mark.parametrize("input_too", [["gen_ai.input.messages"], []])
def test_a_step_with_no_recorded_content_is_counted_and_makes_no_job(input_too):
    one = gate()
    batch = one.account([one.triage(span(0, without(chat("x"), *input_too, "gen_ai.output.messages")))])
    one.project()
    assert (batch.jobs, [count.lost for count in batch.counts]) == ([], ["no_content"])
    assert one.ledger.total("gate.jobs.lost", reason="no_content") == one.ledger.total("gate.steps") == 1
    assert one.ledger.total("gate.judge.cost", basis="projected") == 0


def test_ok_steps_reach_the_store_only_once_their_conversation_has_a_job():
    one = gate()
    run = [chat(call("get_parcel")), tool("get_parcel", {}, "3 kg"), without(chat("3 kg"), "gen_ai.input.messages")]
    batches = [one.account([one.triage(span(number, each))]) for number, each in enumerate(run)]
    assert [len(batch.records) for batch in batches] == [0, 0, 3]


@pytest.mark.parametrize(("left_out", "times"), [(0, 1), (1, 2)])
def test_passages_that_the_prompt_has_whole_are_shown_once(left_out, times):
    passages = [f"Depot {name} opens at nine, and takes parcels of any weight. " * 8 for name in "AB"]
    found = tool("search_depots", {"query": "hours"}, [{"id": n, "content": text} for n, text in enumerate(passages)])
    prompt = user("\n".join(["When do they open?", *passages[: 2 - left_out]]))
    shown = json.dumps(evidence(found, chat("At nine.", history=[prompt])))
    assert (shown.count(passages[0].strip()), shown.count(passages[1].strip())) == (times, 1)
