import json

import pytest
from google.protobuf.message import DecodeError

from otel_gate.formats.counting import json_exceeds, protobuf_exceeds
from otel_gate.sidecar.protocol import TRACES
from tests.sidecar.harness import batch

KIND = TRACES.request.DESCRIPTOR
LOOKS_LIKE_PARTS = '\x12\x00{["\\' * 200


def test_messages_are_counted_with_eight_values_as_one_and_text_as_none():
    data = batch(*[{"text": LOOKS_LIKE_PARTS, "vector": [0.5] * 14}] * 8).SerializeToString()
    # The resource and scope take 4 and a value. Each span is itself, 2 attributes, an array and 16 values.
    assert protobuf_exceeds(data, KIND, 4 + 8 * 6)
    assert not protobuf_exceeds(data, KIND, 5 + 8 * 6)


@pytest.mark.parametrize("data", [b"\x0f" + b"\x12" * 99, b"\x12" + b"\x82" * 99, b"\x12\x00" * 50 + b"\x12"])
def test_what_cannot_be_counted_is_undecodable(data):
    with pytest.raises(DecodeError):
        protobuf_exceeds(data, KIND, 10)


def test_json_objects_and_arrays_are_counted_outside_strings_only():
    text = json.dumps({"spans": [{"name": LOOKS_LIKE_PARTS}] * 8}).encode()
    assert json_exceeds(text, 9)
    assert not json_exceeds(text, 10)
