import json
from unittest.mock import patch

from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gate.model import long_json

TEXTS = st.text('\\"\n ué🙂\ud83d[{,:', max_size=60)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=12,
)


def outcome(parse, text):
    try:
        return parse(text)
    except ValueError:
        return ValueError


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(VALUES, st.booleans(), st.sampled_from([None, 1]), st.integers(20, 40), st.integers(0, 200))
def test_pieces_give_what_one_call_gives_for_sound_and_damaged_text(value, ascii_only, indent, piece, spot):
    text = json.dumps(value, ensure_ascii=ascii_only, indent=indent)
    with patch.object(long_json, "PIECE", piece):
        for each in (text, text[:spot], text[:spot] + text[spot + 1 :], f"{text[:spot]},{text[spot:]}"):
            assert outcome(long_json.parse_in_pieces, each) == outcome(json.loads, each)


def test_only_a_list_of_messages_loses_its_middle():
    messages = [{"role": "user", "content": f"{number:100}"} for number in range(3000)]
    rows = [{"content": message["content"]} for message in messages]
    parsed = long_json.parse_in_pieces(json.dumps({"messages": messages, "rows": rows}))
    assert parsed == {"messages": messages[:30] + messages[-1100:], "rows": rows}
