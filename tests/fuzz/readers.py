"""Fuzzes the trace-file readers and the sidecar's decoders. Needs `pip install atheris`.

    python -m tests.fuzz.readers -max_total_time=600

Any input must be read, or refused with the error that users are meant to see.
"""

import contextlib
import gzip
import io
import json
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["otel_gate.formats", "otel_gate.sidecar"]):
    from otel_gate.formats import json_text, protobuf
    from otel_gate.formats.files import read_file, zstd
    from otel_gate.formats.transcode import json_to_protobuf
    from otel_gate.gate import Gate
    from otel_gate.model.errors import GateError
    from otel_gate.settings import Settings
    from otel_gate.sidecar.protocol import SIGNALS, TRACES, Refusal
    from otel_gate.sidecar.tagging import tag
    from tests.formats import samples
    from tests.sidecar.harness import answer, batch, tool_call

EXPORTS = Path(__file__).parents[1] / "data" / "exports"
gate = Gate(Settings())
json_text.BLOCK_BYTES = 256  # so that small inputs cross block boundaries


def seeds():
    record = {"span_id": "a", "called_tools": ["t"], "status": 200, "output": {"ok": True}, "cost": "0.5"}
    ingested = [
        samples.observation(metadata={"attributes": {marker: "a.do"}, "scope": {"name": "strands"}})
        for marker in ("ai.operationId", "openinference.span.kind", "gen_ai.operation.name", "llm.request.type")
    ]
    exports = ({"observations": [samples.observation(), *ingested]}, {"events": [{"message": samples.dumped()}]})
    downloads = ({"trace": samples.otlp_json()}, {"traces": [samples.otlp_json()]}, samples.jaeger())
    yield from (line for path in EXPORTS.iterdir() for line in path.read_bytes().splitlines())
    for document in (samples.otlp_json(), samples.console_span(), record, *downloads, *exports):
        line = json.dumps(document)
        yield from (text.encode() for text in (line, f"{line}\n{line}", json.dumps([document] * 2, indent=1)))
        yield from (f"[INFO] a\n{line}\nb {line}\n{line[:40]}".encode(), line.encode("utf-16"))
        yield len(packed := zstd.compress(line.encode())).to_bytes(4) + packed
    for request in (samples.otlp_protobuf(), batch(answer(), tool_call(), one_run=True)):
        body = request.SerializeToString()
        yield from (body, len(body).to_bytes(4) + body, gzip.compress(body), zstd.compress(body))


def read_anything(data):
    with contextlib.suppress(GateError):
        list(read_file(io.BytesIO(data), "input"))
    bodies = [data]
    for signal in SIGNALS:
        with contextlib.suppress(ValueError):
            bodies.append(json_to_protobuf(data, signal.request))
    for body in bodies[:2]:
        with contextlib.suppress(Refusal):
            tagged = tag(gate, body, forwarding=True)
            spans_in, spans_out = (list(protobuf.spans_of(TRACES.parse(each))) for each in (body, tagged.payload))
            assert len(spans_in) == len(spans_out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        atheris.Setup([*sys.argv, "-max_len=25000", corpus], read_anything)
        atheris.Fuzz()
