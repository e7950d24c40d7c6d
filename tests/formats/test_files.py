import base64
import gzip
import io
import json
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import asdict, replace
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from opentelemetry.trace import StatusCode

from otel_gate.formats import files, json_text
from otel_gate.formats.files import read_file
from otel_gate.model.span import Event, FlatRecord
from tests.formats.reading import Pipe, read, refusal
from tests.formats.samples import END, EXPECTED, PARENT, SPAN, START, TRACE, jaeger, otlp_json, otlp_protobuf

LINE = json.dumps(otlp_json())
PRETTY = json.dumps(otlp_json(), indent=2)
PROTOBUF = otlp_protobuf().SerializeToString()
PREFIXED = len(PROTOBUF).to_bytes(4, "big") + PROTOBUF
RECORD = '{"span_id": "a", "status": 200, "output": {"ok": true}}\n'


def tempo():
    (group,) = otlp_json()["resourceSpans"]
    scoped = [{"instrumentationLibrary": each["scope"], "spans": each["spans"]} for each in group["scopeSpans"]]
    return {"batches": [{"resource": group["resource"], "instrumentationLibrarySpans": scoped}]}


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize(
    ("data", "count"),
    [
        pytest.param(LINE, 1, id="compact"),
        pytest.param(PRETTY, 1, id="pretty"),
        pytest.param(f"{LINE}\n{LINE}\n", 2, id="lines"),
        pytest.param(f"{PRETTY}\n{PRETTY}", 2, id="pretty, concatenated"),
        pytest.param(f"[{LINE},{LINE}]", 2, id="array"),
        pytest.param(f"[\n{PRETTY},\n{PRETTY}\n]\n", 2, id="pretty array"),
        pytest.param(f"[{LINE}]\n[]\n[{LINE}]\n", 2, id="an array a line"),
        pytest.param(f"\ufeff\r\n{LINE}\r\n \r\n\r\n{LINE}\r\n", 2, id="BOM, CRLF and blank lines"),
        pytest.param(f"\n{PRETTY}", 1, id="text that starts like protobuf"),
        pytest.param(f'{{"resourceMetrics": []}}\n{LINE}\n{{"resourceLogs": [{{}}]}}\n', 1, id="other signals"),
        pytest.param(json.dumps(tempo()), 1, id="Tempo"),
        pytest.param(json.dumps({"trace": otlp_json(), "metrics": {}}), 1, id="Tempo v2"),
        pytest.param(json.dumps({"result": otlp_json()}), 1, id="Jaeger v3"),
        pytest.param(PROTOBUF, 1, id="protobuf"),
        pytest.param(PREFIXED + bytes(4) + PREFIXED, 2, id="length-prefixed protobuf"),
    ],
)
def test_every_form_of_otlp_gives_every_field(data, count, pack):
    spans = read(pack(data.encode() if isinstance(data, str) else data))
    assert spans == [EXPECTED] * count
    assert repr(spans[0].attributes) == repr(EXPECTED.attributes)  # 0 is not False


@pytest.mark.parametrize(
    "changes",
    [
        {"traceId": TRACE.upper(), "spanId": SPAN.upper()},
        {"traceId": base64.b64encode(bytes.fromhex(TRACE)).decode()},
        {"parentSpanId": base64.b64encode(bytes.fromhex(PARENT)).decode()},
        {"startTimeUnixNano": START, "endTimeUnixNano": END, "droppedEventsCount": "3"},
        {"kind": "SPAN_KIND_CLIENT", "status": {"code": "STATUS_CODE_ERROR", "message": "timed out"}},
        {"addedInALaterVersion": {"x": [1]}, "links": None},
    ],
)
def test_each_spelling_of_a_field_reads_alike(changes):
    assert read(json.dumps(otlp_json(**changes))) == [EXPECTED]


@pytest.mark.parametrize("parent", ["", None, "0" * 16])
def test_a_root_has_no_parent(parent):
    assert read(json.dumps(otlp_json(parentSpanId=parent)))[0].parent_id == ""


def test_a_download_is_put_in_closing_order():
    request = otlp_json()
    spans = request["resourceSpans"][0]["scopeSpans"][0]["spans"]
    spans.insert(0, spans[0] | {"spanId": PARENT, "parentSpanId": "", "endTimeUnixNano": END - 1})
    assert [span.span_id for span in read(json.dumps(request))] == [SPAN, PARENT]


def test_half_an_emoji_is_replaced_and_a_whole_one_kept():
    (span,) = read(json.dumps(otlp_json(name="\U0001f600 \\ud83d \ud83d")))
    assert span.name == "\U0001f600 \\ud83d \ufffd"


@pytest.mark.parametrize("document", [jaeger(), jaeger()["data"][0]], ids=["download", "one trace"])
def test_jaeger_tags_and_logs_become_the_status_and_events(document):
    assert read(json.dumps(document, indent=4, sort_keys=True)) == [replace(EXPECTED, attributes={"count": 7})]


@pytest.mark.parametrize(
    ("key", "value", "failed"),
    [("otel.status_code", "ERROR", True), ("error", "true", True), ("error", False, False), ("x", 1, False)],
)
def test_either_jaeger_tag_fails_a_span(key, value, failed):
    download = jaeger()
    download["data"][0]["spans"][0]["tags"] = [{"key": key, "value": value}]
    assert read(json.dumps(download))[0].failed is failed


@pytest.mark.parametrize("as_array", [False, True])
def test_what_the_console_exporter_prints_is_read(as_array):
    printed = io.StringIO()
    provider = TracerProvider(resource=Resource({"service.name": "shop"}))
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=printed)))
    tracer = provider.get_tracer("test")
    with tracer.start_as_current_span("run") as run:
        call = tracer.start_span("chat", attributes={"list": ("a",), "count": 7}, start_time=START)
        call.add_event("exception", {"exception.type": "Timeout"})
        call.set_status(StatusCode.ERROR, "timed out")
        call.end(END)
    text = printed.getvalue()
    child, parent = read("[" + text.replace("}\n{", "},\n{") + "]" if as_array else text)
    assert (parent.name, parent.parent_id, parent.failed) == ("run", "", False)
    assert child == replace(
        EXPECTED,
        trace_id=f"{run.context.trace_id:032x}",
        span_id=f"{call.context.span_id:016x}",
        parent_id=f"{run.context.span_id:016x}",
        attributes={"list": ["a"], "count": 7},
        events=[Event("exception", {"exception.type": "Timeout"})],
        dropped=0,
        scope="unknown, of chat",
    )


@pytest.mark.parametrize(
    "write", [lambda rows: "\n".join(map(json.dumps, rows)), lambda rows: json.dumps(rows, indent=2)]
)
def test_flat_records_keep_their_values_as_typed(write):
    rows = [
        {"span_id": 1, "status": "200", "output": {"ok": "true"}, "cost": "0.5", "called_tools": "pay"},
        {"trace_id": "t", "claimed_tool": "pay", "called_tools": ["pay"], "args_hash": "h", "cost": 2},
        {"span_id": None, "output": None},
    ]
    records = read(write([row | {"note": "ignored"} for row in rows]))
    assert all(isinstance(record, FlatRecord) for record in records)
    assert [asdict(record) for record in records] == [asdict(FlatRecord(**row)) for row in rows]


@pytest.mark.parametrize("data", ["", "\n\n", "[]", " [\n]\n", '{"resourceSpans": []}', gzip.compress(b"", mtime=0)])
def test_a_file_without_spans_gives_nothing(data):
    assert read(data) == []


@pytest.mark.parametrize("before", [1, 20_000], ids=["early", "many blocks in"])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"span_id": "b", "output": {"ok": tr', "not valid JSON"),
        ('{"span_id": "b", "output": "cut', "cut short"),
        ('{"span_id": "b", "status": 200', "cut short"),
        ('{"span_id": "b", "output":', "cut short"),
        ("INFO started", "not a JSON object"),
        ("[1, 2]", "not a JSON object"),
        ("42", "not a JSON object"),
        ("{}", "not a known format"),
        ('{"level": "info", "msg": "hello"}', "not a known format"),
        ('{"span_id": null}', "not a step"),
        ('{"span_id": ["b"]}', "span_id must be a string or a number"),
        ('{"trace_id": true}', "trace_id must be a string or a number"),
        ('{"called_tools": [1]}', "called_tools must be a list of strings"),
        ('{"called_tools": {}}', "called_tools must be a list of strings"),
        ('{"cost": -1}', "cost must be"),
        ('{"cost": "-1"}', "cost must be"),
        ('{"cost": "inf"}', "cost must be"),
        ('{"cost": "1e999"}', "cost must be"),
        ('{"cost": 1e999}', "cost must be"),
        ('{"cost": true}', "cost must be"),
        ('{"cost": NaN}', "JSON"),
        pytest.param('{"output": ' + "[" * 50_000 + "]" * 50_000 + "}", "too deep", id="deep"),
        ('{"output": "caf\udce9"}', "not UTF-8"),
        pytest.param(json.dumps(otlp_json(traceId="abc")), "trace id must be 16 bytes", id="short id"),
        pytest.param(json.dumps(otlp_json(spanId="z" * 16)), "span id must be 8 bytes", id="not hex"),
        pytest.param(json.dumps(otlp_json(status={"code": "ERR"})), "status code must be", id="status"),
        pytest.param(json.dumps(otlp_json(attributes={"a": 1})), "attributes", id="attributes"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(line, cause, before):
    message = refusal((RECORD * before + "\n" + line + "\n" + RECORD * 3).encode(errors="surrogateescape"))
    assert message.startswith(f"in:{before + 2}: ")
    assert cause in message


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(RECORD.encode() * 1000, mtime=0)[:-30], "truncated gzip"),
        (gzip.compress(RECORD.encode(), mtime=0)[:-8] + bytes(8), "corrupt gzip"),
        (RECORD.encode("utf-32"), "in:1: UTF-32"),
        (RECORD.encode("utf-16-be"), "UTF-16 with no byte-order mark"),
        (b"\x28\xb5\x2f\xfd\x00\x00", "zstd"),
        ("\nspan_id,status\n1,200\n", "in:2: not a known format"),
        ('{"span_id": "a", "status": "OK", "attributes": {"gen_ai.operation.name": "chat"}}', "not a known format"),
        (f"[\n{LINE},\n{LINE}", "in:3: not valid JSON: it is cut short"),
        (f"[\n{LINE}\n{LINE}]", "in:3: not valid JSON: expected , or ]"),
        (f"[\n{RECORD},\n7]", "in:4: not a known format"),
        (PRETTY.replace('"flags": 257', '"flags": x'), f"in:{PRETTY[: PRETTY.index('flags')].count(chr(10)) + 1}: "),
        (PROTOBUF[:-9], "in: request 1: not an OTLP protobuf"),
        (PREFIXED[:-9], "in: request 1: the file ends"),
        (PREFIXED + b"\x7f\xff\xff\xff", "in: request 2: too large"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 45 else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, message):
    assert message in refusal(data)


@pytest.mark.parametrize("start", [RECORD + '{"output": "', '[{"output": "', b"\n\x12"])
def test_a_document_over_the_limit_is_refused(start, monkeypatch):
    monkeypatch.setattr(json_text, "MAX_DOCUMENT_BYTES", 1 << 20)
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 1 << 20)
    message = refusal((start.encode() if isinstance(start, str) else start) + b"x" * (5 << 20))
    assert "too large" in message
    assert message.startswith("in:2" if start[:1] == "{" else "in:")


@pytest.mark.parametrize(("opening", "separator", "closing"), [("", "\n", ""), ("[", ",", "]")])
def test_memory_does_not_grow_with_the_file(opening, separator, closing):
    record = json.dumps({"span_id": "a", "output": "x" * 2000})
    stream = Pipe((opening + separator.join([record] * 15_000) + closing).encode())
    tracemalloc.start()
    try:
        assert sum(map(len, read_file(stream, "in"))) == 15_000
        assert tracemalloc.get_traced_memory()[1] < 4 << 20
    finally:
        tracemalloc.stop()


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**60), 2**60) | st.floats(-1e30, 1e30) | st.text('{}[],"\\\n é😀'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.lists(JSON_VALUES, max_size=6), st.integers(1, 40), st.sampled_from([None, 0, 2]), st.booleans())
def test_where_the_reads_fall_changes_nothing(outputs, size, indent, as_array):
    rows = [{"output": output} for output in outputs]
    text = json.dumps(rows, indent=indent) if as_array else "\n".join(json.dumps(row, indent=indent) for row in rows)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "BLOCK_BYTES", size)
        patch.setattr(files, "_HEAD_BYTES", 4)
        assert [record.output for record in read(text)] == outputs


def test_reading_json_does_not_load_protobuf():
    code = (
        "import sys; from otel_gate.formats.files import read_file; "
        "assert list(read_file(sys.stdin.buffer, '-')); assert 'google.protobuf' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], input=LINE.encode(), check=True)
