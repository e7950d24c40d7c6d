"""A stream's chunks make one text, and blocks and choices stay apart."""

import json

import pytest

from otel_gate.dialects import read_step
from otel_gate.dialects.results import unwrap_result
from tests.spans import assistant, chat, closed, span, user

STREAMS = [
    ['{"city": "Os', 'lo"}'],
    ['Here:\n```json\n{"a":', "1", "}\n```"],
    ["The capital is", " Oslo."],
    ["The capital is ", "Oslo", "."],
    ["The capital is Os", "lo."],
    ["It costs 12", "50 kroner."],
    ["Done.", " Anything else?"],
    ["您的订单已", "发货。"],
]
BLOCKS = [
    ["Let me look.", "It is in Leeds."],
    ["Yes", "No"],
    ["first block", "second block"],
    ['{"a": 1}', '{"a": 2}'],
    ["Go to gate 4", "2. Board"],
    ["Run this:", "./configure"],
]


def text_of(messages):
    return read_step(span(0, chat("x") | {"gen_ai.output.messages": json.dumps(messages)})).text


def as_parts(pieces):
    return text_of([assistant(*pieces)])


def as_messages(pieces):
    return text_of([{"role": "model", "parts": [{"text": piece}]} for piece in pieces])


def as_flattened_parts(pieces):
    attributes = {"openinference.span.kind": "LLM", "llm.output_messages.0.message.role": "assistant"}
    for index, piece in enumerate(pieces):
        part = f"llm.output_messages.0.message.contents.{index}.message_content"
        attributes |= {f"{part}.type": "text", f"{part}.text": piece}
    return read_step(span(0, attributes)).text


@pytest.mark.parametrize("read", [as_parts, as_messages, as_flattened_parts])
def test_only_chunks_are_joined_with_nothing_between(read):
    assert [read(pieces) for pieces in STREAMS] == ["".join(pieces) for pieces in STREAMS]
    assert [read(pieces) for pieces in BLOCKS] == ["\n".join(pieces) for pieces in BLOCKS]
    assert read(["Let me", " look.", "It is in", " Leeds."]) == "Let me look.\nIt is in Leeds."


def test_choices_stay_apart():
    assert text_of([assistant(text) | {"finish_reason": "stop"} for text in ("Oslo", "oslo")]) == "Oslo\noslo"


def test_a_results_blocks_are_joined_only_into_one_json_value():
    blocks = ['{"a": "b', 'c"}'], ["Row one ", "row two"]
    texts = [unwrap_result([{"type": "text", "text": text} for text in each])[0] for each in blocks]
    assert texts == ['{"a": "bc"}', "Row one \nrow two"]


def test_a_history_that_keeps_the_chunks_has_the_reply_once():
    history = [user("Where?"), assistant("It is in"), assistant(" Leeds."), user("Thanks.")]
    [opened] = closed(chat("It is in", " Leeds.", history=history[:1]), chat("Welcome.", history=history))
    texts = [opened.texts[line.digest] for line in opened.conversation.lines]
    assert texts == ["Where?", "It is in Leeds.", "Thanks.", "Welcome."]
