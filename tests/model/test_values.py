import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_gate.model import values


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "🙂", "\\", "ud83d", '"', "\0"])).map("".join))
def test_half_of_a_surrogate_pair_is_replaced_and_nothing_else_changes(text):
    whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert values.parse(json.dumps([text])) == [whole]


def test_a_raw_nul_is_not_mended_into_json():
    assert values.parse('["\\ud83d \0"]') is values.NOT_JSON


@pytest.mark.parametrize("end", [-1, -2, -8])
def test_a_value_that_was_cut_is_not_searched_for_halves(end, monkeypatch):
    monkeypatch.delattr(values, "_HALF_A_PAIR")
    assert values.parse(json.dumps({"text": "Thanks 🙂"})[:end]) is values.NOT_JSON
