"""Every way of recording a conversation gives one transcript, with each message once."""

import random

import pytest

from otel_gate.conversations.threads import threads_of
from otel_gate.dialects.conversation import CONVERSATION_KEYS
from tests.spans import ROOT, assistant, call, chat, closed, result, span, system, tool, user, without

SYSTEM = system("Be exact.")
TURNS = [
    user("Where is P-1?"),
    assistant("Looking.", call("get_parcel", id="P-1")),
    result({"depot": "Leeds"}),
    assistant("In Leeds. Send it on?"),
    user("Yes."),
    assistant(call("send_parcel", id="P-1")),
    result({"ok": True}),
    assistant("Sent. Want a receipt?"),
    user("Yes."),
    assistant("Here it is."),
]
WHOLE = [
    "Be exact.",
    "Where is P-1?",
    "Looking.",
    '{"id":"P-1"}',
    '{"depot":"Leeds"}',
    "In Leeds. Send it on?",
    "Yes.",
    '{"id":"P-1"}',
    '{"ok":true}',
    "Sent. Want a receipt?",
    "Yes.",
    "Here it is.",
]


def recorded(shown=lambda history: history, tool_spans=True, fields=lambda turn: {}, extra=None):
    """The spans of TURNS, in which each model call is given `shown(history)`."""
    spans = []
    for index, message in enumerate(TURNS):
        attributes = None
        if message["role"] == "assistant":
            parts = [part.get("content", part) for part in message["parts"]]
            attributes = chat(*parts, history=[SYSTEM, *shown(TURNS[:index])])
        elif message["role"] == "tool" and tool_spans:
            asked = TURNS[index - 1]["parts"][-1]
            attributes = tool(asked["name"], asked["arguments"], message["parts"][0]["response"])
        if attributes:
            spans.append(span(index, attributes | (extra or {}), **fields(index // 4)))
    return spans


def texts(*spans):
    [thread] = threads(*spans)
    return thread


def threads(*spans):
    [opened] = closed(*spans)
    return [[opened.texts[line.digest] for line in thread if line.digest] for thread in threads_of(opened.conversation)]


def own_trace(turn):
    return {"trace_id": f"{turn + 1:032x}"}


@pytest.mark.parametrize("tool_spans", [True, False])
@pytest.mark.parametrize("kept", [None, 4, 3, 2, 1], ids=lambda kept: f"last {kept} messages")
def test_whole_trimmed_and_newest_only_histories_give_the_same_transcript(kept, tool_spans):
    assert texts(*recorded(lambda history: history[-kept:] if kept else history, tool_spans)) == WHOLE


@pytest.mark.parametrize("seed", range(30))
def test_the_order_in_which_spans_arrive_makes_no_difference(seed):
    spans = recorded()
    random.Random(seed).shuffle(spans)
    assert texts(*spans) == WHOLE


def test_a_process_that_saw_only_the_last_turn_has_the_rest_from_its_history():
    assert texts(recorded()[-1]) == WHOLE


def test_a_result_that_the_history_writes_differently_or_clears_is_not_added_again():
    def rewritten(history):
        return [result("[cleared]") if message["role"] == "tool" else message for message in history]

    assert texts(*recorded(rewritten)) == WHOLE


def test_a_call_that_the_history_writes_differently_is_not_added_again():
    def rewritten(history):
        return [assistant(call("send_parcel", id="P-1", fast=None)) if each is TURNS[5] else each for each in history]

    assert texts(*recorded(rewritten)) == WHOLE


@pytest.mark.parametrize("calls_shown", [0, 1])
def test_results_that_the_history_rewrites_and_shows_without_their_calls_are_not_added_again(calls_shown):
    history, spans, expected = [user("Watch P-1.")], [], ["Watch P-1."]
    for turn, depot in enumerate(("Leeds", "York", "York", "Hull")):
        spans += [chat(call("get_parcel"), history=history), tool("get_parcel", {}, {"depot": depot})]
        asked = [assistant(call("get_parcel"))] * (turn < calls_shown)
        history = [*history, *asked, result(str({"depot": depot}))]
        expected += ["{}", f'{{"depot":"{depot}"}}']
    assert texts(*spans, chat("In Hull.", history=history)) == [*expected, "In Hull."]


@pytest.mark.parametrize("named_late", [False, True])
@pytest.mark.parametrize("kept", [9, 1])
def test_a_search_that_the_program_makes_follows_the_question_that_it_is_for(kept, named_late):
    history, spans, expected = [], [], []
    for turn, question in enumerate(("Where is it?", "And now?", "And now?")):
        history.append(user(question))
        name = {"session.id": "chat-1"}
        steps = [tool("search_docs", {"q": question}, f"page {turn}"), chat(f"answer {turn}", history=history[-kept:])]
        spans += [span(3 * turn + n, s if named_late else s | name, **own_trace(turn)) for n, s in enumerate(steps)]
        spans.append(span(50, name, span_id=ROOT, parent_id="", **own_trace(turn)))
        history.append(assistant(f"answer {turn}"))
        expected += [question, f'{{"q":"{question}"}}', f"page {turn}", f"answer {turn}"]
    assert texts(*spans) == expected


def test_what_the_program_saves_after_an_answer_stays_before_the_next_question():
    steps = {
        0: chat("Noted.", history=[user("I live in Hull.")]),
        1: tool("save_memory", {"home": "Hull"}, "saved"),
        8: tool("search_docs", {}, "rain"),
        9: chat("Rain.", history=[user("Weather?")]),
    }
    assert texts(*(span(number, each | {"session.id": "chat-1"}) for number, each in steps.items())) == [
        *("I live in Hull.", "Noted.", '{"home":"Hull"}', "saved"),
        *("Weather?", "{}", "rain", "Rain."),
    ]


def test_a_summary_that_replaces_the_history_starts_a_thread():
    def summarised(history):
        return [user("Summary: P-1 is in Leeds."), *history[5:]] if len(history) > 6 else history

    assert threads(*recorded(summarised)) == [WHOLE[:9], ["Be exact.", "Summary: P-1 is in Leeds.", *WHOLE[7:]]]


def test_a_sub_agent_has_a_thread_of_its_own():
    asked = [SYSTEM, user("Find P-1."), assistant(call("ask_tracker", id="P-1"))]
    assert threads(
        span(0, chat(call("ask_tracker", id="P-1"), history=asked[:2])),
        span(2, chat("It is in Leeds.", history=[system("You track parcels."), user("P-1")])),
        span(3, tool("ask_tracker", {"id": "P-1"}, "Leeds"), start=20),
        span(4, chat("Leeds.", history=[*asked, result("Leeds")])),
    ) == [
        ["Be exact.", "Find P-1.", '{"id":"P-1"}', "Leeds", "Leeds."],
        ["You track parcels.", "P-1", "It is in Leeds."],
    ]


def test_tool_spans_supply_the_calls_when_the_models_spans_have_no_content():
    silent = without(chat("x"), "gen_ai.input.messages", "gen_ai.output.messages")
    assert texts(span(0, silent), span(1, tool("get_parcel", {"id": 1}, "Leeds"))) == ['{"id":1}', "Leeds"]


@pytest.mark.parametrize("key", CONVERSATION_KEYS)
def test_a_trace_for_each_turn_makes_one_conversation_under_any_dialects_id(key):
    assert texts(*recorded(fields=own_trace, extra={key: "chat-1"})) == WHOLE


def test_an_id_that_only_each_turns_last_span_has_is_enough():
    spans, steps = [], recorded(fields=own_trace)
    for turn in range(3):
        spans += [each for each in steps if each.trace_id == own_trace(turn)["trace_id"]]
        spans.append(span(50, {"session.id": "chat-1"}, span_id=ROOT, parent_id="", **own_trace(turn)))
    assert texts(*spans) == WHOLE


def test_without_an_id_each_trace_is_a_conversation_and_services_never_share_one():
    assert len(closed(*recorded(fields=own_trace))) == 3
    assert len(closed(*recorded(fields=lambda turn: {"service": str(turn)}, extra={"session.id": "chat-1"}))) == 3
