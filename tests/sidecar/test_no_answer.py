"""The sidecar and `check` agree on a root that is in no dialect and ends a run with no answer."""

import json

from otel_gate.formats.transcode import json_to_protobuf
from otel_gate.sidecar.protocol import TRACES
from tests.processor.service import Service
from tests.sidecar.test_runs import offline_verdicts, through_a_sidecar
from tests.triage.test_no_answer import LOOP


def as_json(span):
    texts = {key: value for key, value in span.attributes.items() if isinstance(value, str)}
    return {
        "traceId": f"{span.context.trace_id:032x}",
        "spanId": f"{span.context.span_id:016x}",
        "parentSpanId": f"{span.parent.span_id:016x}" if span.parent else "",
        "startTimeUnixNano": str(span.start_time),
        "endTimeUnixNano": str(span.end_time),
        "attributes": [
            {"key": key, "value": {"stringValue": text}} for key, text in texts.items() if "gate." not in key
        ],
    }


def test_every_door_tags_the_root(hop, tmp_path):
    with Service(queue=None) as service:
        service.play(*LOOP)
        service.play(*LOOP[:1])
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(map(as_json, service.spans))}]}]})
    (file := tmp_path / "run.jsonl").write_text(body)
    tagged = through_a_sidecar([json_to_protobuf(body.encode(), TRACES.request)], hop, tmp_path)
    assert tagged == offline_verdicts([file], tmp_path)
    assert [f"{verdict} {rule}" for verdict, rule, *_ in tagged.values()] == service.tags
    assert service.tags.count("UNCERTAIN no_answer") == 1
