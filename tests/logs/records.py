"""One model call whose content is in log records, as the gate's own records and as OTLP."""

import json

from msgspec.structs import replace

from otel_gate.model.log_record import LogRecord
from otel_gate.sidecar.protocol import LOGS, TRACES
from tests import spans

QUESTION, ANSWER = "When will my order ship?", "Your order ships on Monday."
CONTENT = ("gen_ai.input.messages", "gen_ai.output.messages")


def whole(number=0, *parts, question=QUESTION, more=None, **options):
    """The span as it would be with its content."""
    attributes = spans.chat(*parts or [ANSWER], history=[spans.user(question)], **options) | (more or {})
    return spans.span(number, attributes, service="shop")


def bare(span):
    return replace(span, attributes=spans.without(span.attributes, *CONTENT))


def record(span, name, body=None, attributes=None):
    return LogRecord(span.trace_id, span.span_id, name, attributes or {}, body, "shop", 1)


def details(span):
    values = {key: json.loads(span.attributes[key]) for key in CONTENT}
    return [record(span, "gen_ai.client.inference.operation.details", attributes=values)]


def messages(span, question=QUESTION, answer=ANSWER):
    choice = {"index": 0, "finish_reason": "stop", "message": {"content": answer}}
    return [record(span, "gen_ai.user.message", {"content": question}), record(span, "gen_ai.choice", choice)]


def evaluation(label=None, span=None, service="shop", **attributes):
    given = {"gen_ai.evaluation.name": "helpfulness"} | ({"gen_ai.evaluation.score.label": label} if label else {})
    ids = (span.trace_id, span.span_id) if span else ("", "")
    return LogRecord(*ids, "gen_ai.evaluation.result", given | attributes, None, service, 1)


def log_request(records):
    request = LOGS.request()
    for each in records:
        group = request.resource_logs.add(resource={"attributes": _pairs({"service.name": each.service})})
        group.scope_logs.add().log_records.add(
            trace_id=bytes.fromhex(each.trace_id),
            span_id=bytes.fromhex(each.span_id),
            event_name=each.name,
            attributes=_pairs(each.attributes),
            body=_value(each.body),
            observed_time_unix_nano=each.time,
        )
    return request


def trace_request(*given):
    request = TRACES.request()
    group = request.resource_spans.add(resource={"attributes": _pairs({"service.name": "shop"})})
    for span in given:
        ids = {"trace_id": bytes.fromhex(span.trace_id), "span_id": bytes.fromhex(span.span_id)}
        times = {"start_time_unix_nano": span.start, "end_time_unix_nano": span.end}
        group.scope_spans.add().spans.add(**ids, **times, name=span.name, attributes=_pairs(span.attributes))
    return request


def _pairs(values):
    return [{"key": key, "value": _value(value)} for key, value in values.items()]


def _value(value):
    if isinstance(value, dict):
        return {"kvlist_value": {"values": _pairs(value)}}
    if isinstance(value, list):
        return {"array_value": {"values": list(map(_value, value))}}
    return {} if value is None else {{str: "string_value", int: "int_value", float: "double_value"}[type(value)]: value}
