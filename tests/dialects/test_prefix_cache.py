import json

import pytest

from otel_gate.dialects import prefix_cache
from otel_gate.dialects.messages import turns_of
from otel_gate.model.step import Turn

MESSAGES = [
    {"role": "user", "content": "Check every shelf. " * 100},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "1", "name": "get_shelf", "arguments": {"n": 1}}]},
    {"role": "user", "parts": [{"type": "tool_call_response", "id": "1", "response": "empty"}]},
    {"role": "user", "parts": [{"type": "reasoning"}]},
    {"role": "assistant", "content": "It is empty."},
]


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
def test_a_growing_history_reads_as_a_whole_one_does_and_its_old_messages_are_not_read_again(separators):
    read = [turns_of(json.dumps(MESSAGES[:length], separators=separators)) for length in range(1, 6)]
    assert read == [turns_of(MESSAGES[:length]) for length in range(1, 6)]
    assert read[-1][0] is read[0][0]


@pytest.mark.parametrize("ending", [",]", ", ]", ', {"role": "us', ", 1]", ", {}]]"])
def test_a_known_beginning_does_not_make_a_broken_list_readable(ending):
    text = json.dumps(MESSAGES)
    assert turns_of(text)
    assert turns_of(text[:-1] + ending) is None


@pytest.mark.parametrize(("count", "length"), [(prefix_cache.MAX_HISTORIES + 1, 2_000), (4, 400_000)])
def test_the_oldest_history_is_forgotten_at_either_limit(count, length):
    known, turns = prefix_cache.PrefixCache(), [Turn("user")]
    texts = [f"[{number:{length}}" for number in range(count)]
    for text in texts:
        known.note(f"{text}]", turns)
    assert [known.split(f"{text},{{}}]")[0] for text in texts[:2]] == [[], turns]
