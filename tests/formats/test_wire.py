import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from otel_gate.formats import wire
from otel_gate.sidecar.protocol import TRACES
from tests.sidecar.harness import spans_in

# Near each size at which a length takes one more byte.
sizes = st.sampled_from([0, 120, 16_370]).flatmap(lambda size: st.integers(size, size + 12))
spans = st.tuples(sizes, st.sampled_from(["keep", "append", "replace"]), sizes)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.lists(spans, max_size=3), max_size=2), max_size=2))
def test_a_change_to_the_bytes_is_the_same_as_a_change_to_the_message(groups):
    request = TRACES.request()
    for scopes in groups:
        group = request.resource_spans.add(schema_url="group")
        for scope in scopes:
            group.scope_spans.add(schema_url="scope", spans=[Span(name="x" * size) for size, _, _ in scope])
    data = request.SerializeToString()
    scope_fields = [scope for group in wire.fields(data, 1) for scope in wire.fields(data, 2, group)]
    fields = [field for scope in scope_fields for field in wire.fields(data, 2, scope)]
    plans = [plan for scopes in groups for scope in scopes for plan in scope]
    changes = []
    for span, field, (_, action, size) in zip(spans_in(request), fields, plans, strict=True):
        if action != "keep":
            new = Span(events=[{"name": "y" * size}])
            (span.MergeFrom if action == "append" else span.CopyFrom)(new)
            changes.append((field, field.end if action == "append" else field.start, new.SerializeToString()))
    assert wire.changed(data, reversed(changes)) == request.SerializeToString()


def test_fields_of_other_kinds_are_stepped_over():
    data = b"\x08\x8a\x01" + b"\x09" + b"\n" * 8 + b"\x0d" + b"\n" * 4 + b"\xfa\x07\x02\n\n" + b"\n\x02ok"
    assert [data[field.start : field.end] for field in wire.fields(data, 1)] == [b"ok"]
    with pytest.raises(DecodeError):
        wire.fields(b"\x0b\x0c", 1)
