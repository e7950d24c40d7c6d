"""The sidecar with programs that are not written in Python."""

import json
import os
import re
import subprocess
from pathlib import Path
from urllib.request import urlopen

import grpc
import pytest
import trustme

from otel_gate.sidecar.protocol import TRACES
from tests.integration.programs import TOOLS, collector, environment, eventually, free_port
from tests.sidecar.harness import answer, batch, next_hop, sidecar, tool_call, verdicts


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_a_javascript_exporters_spans_are_tagged_and_forwarded_whole(transport, compression, tmp_path):
    steps = [tool_call(), tool_call('{"error": "no such order"}'), answer()]
    with next_hop() as hop, sidecar(tmp_path, "--forward", hop.urls["grpc"], "--token", "key") as gate:
        failures = int(transport == "http")  # its gRPC exporter does not retry
        hop.answers += [{"code": grpc.StatusCode.UNAVAILABLE}] * failures
        variables = environment(
            NODE_PATH=TOOLS / "js-exporter" / "node_modules",
            OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{getattr(gate, transport)}",
            OTEL_EXPORTER_OTLP_COMPRESSION=compression,
            OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20key",
        )
        command = ["node", Path(__file__).parent / "js" / "export.cjs", json.dumps(steps), transport]
        sent = json.loads(subprocess.run(command, env=variables, check=True, stdout=subprocess.PIPE).stdout)
        assert gate.queued() == sent["ids"][2:]
    *children, run = hop.spans
    assert (len(hop.arrivals), verdicts(hop.spans)) == (1 + failures, ["OK", "BAD", "UNCERTAIN", None])
    assert [span.span_id.hex() for span in hop.spans] == [*sent["ids"], sent["spanId"]]
    assert {(span.trace_id.hex(), span.parent_span_id, span.links[0].span_id) for span in children} == {
        (sent["traceId"], run.span_id, run.span_id)
    }
    values = {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in run.attributes}
    assert [item.string_value for item in values.pop("list").values] == ["a", "b"]
    assert values == {"count": 7, "ratio": 0.5, "flag": False, "cut": "smile \ufffd"}
    assert (run.events[0].name, run.status.code) == ("done", 1)


def test_the_collector_can_send_in_each_of_its_compressions_and_take_what_is_forwarded(tmp_path):
    kinds = {
        "otlp_grpc": ["none", "gzip", "zstd", "snappy"],
        "otlp_http": ["none", "gzip", "zlib", "deflate", "zstd", "snappy", "x-snappy-framed", "lz4"],
    }
    authority, port, back = trustme.CA(), free_port(), free_port()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "gate.pem")
    flags = ["--forward", f"grpc://127.0.0.1:{back}", "--tls-cert", pem, "--tls-key", pem]
    with next_hop() as hop, sidecar(tmp_path, *flags, ca=ca) as gate:
        senders = {
            f"{kind}/{compression}": {
                "endpoint": gate.grpc if kind == "otlp_grpc" else f"https://{gate.http}",
                "compression": compression,
                "tls": {"ca_file": str(ca)},
            }
            for kind, compressions in kinds.items()
            for compression in compressions
        }
        # Requests with the same bytes would count as resends, so each sender signs its own.
        signers = {name: {"trace_statements": [f'set(resource.attributes["sender"], "{name}")']} for name in senders}
        config = {
            "processors": {f"transform/{name}": signer for name, signer in signers.items()},
            "receivers": {
                f"otlp/{name}": {"protocols": {"grpc": {"endpoint": f"127.0.0.1:{number}"}}}
                for name, number in (("in", port), ("back", back))
            },
            "exporters": senders | {"otlp_http/out": {"endpoint": hop.urls["http"]}},
            "service": {
                "pipelines": {
                    f"traces/{name}": {
                        "receivers": ["otlp/in"],
                        "processors": [f"transform/{name}"],
                        "exporters": [name],
                    }
                    for name in senders
                }
                | {"traces/back": {"receivers": ["otlp/back"], "exporters": ["otlp_http/out"]}}
            },
        }
        with collector(tmp_path, config, ports=[port, back]), grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
            request = batch(answer(), {"blob": os.urandom(200_000).hex()})
            channel.unary_unary(f"/{TRACES.service}/Export")(request.SerializeToString())

            def all_were_taken():
                assert verdicts(hop.spans) == ["UNCERTAIN", None] * len(senders)

            eventually(all_were_taken)
        assert gate.metric("gate_requests_refused_total") == 0


def series(text):
    """The gate's own samples, without the labels that say where they were scraped."""
    elsewhere = re.compile(r"otel_scope_|job=|instance=")
    samples = re.findall(r"(?m)^(gate_\w+)(?:\{(.*)\})? ", text)
    return {
        (name, frozenset(label for label in labels.split(",") if not elsewhere.match(label)))
        for name, labels in samples
    }


def test_scraped_metrics_have_the_names_and_labels_that_the_collector_gives_pushed_ones(tmp_path):
    otlp, scrape = free_port(), free_port()
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": f"127.0.0.1:{otlp}"}}}},
        "exporters": {"prometheus": {"endpoint": f"127.0.0.1:{scrape}"}},
        "service": {"pipelines": {"metrics": {"receivers": ["otlp"], "exporters": ["prometheus"]}}},
    }
    variables = {
        "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"http://127.0.0.1:{otlp}",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc",
        "OTEL_METRIC_EXPORT_INTERVAL": 300,
    }
    with collector(tmp_path, config, ports=[otlp, scrape]), sidecar(tmp_path, env=variables) as gate:
        gate.post(batch(tool_call(), answer()))
        gate.post(b"\xff")

        def alike():
            ours = series(gate.get("/metrics").body.decode())
            assert {"gate_steps_total", "gate_judge_cost_total", "gate_queue_age_seconds"} <= {name for name, _ in ours}
            with urlopen(f"http://127.0.0.1:{scrape}/metrics") as response:
                assert series(response.read().decode()) == ours

        eventually(alike)
