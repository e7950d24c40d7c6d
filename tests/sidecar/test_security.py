import socket
import ssl

import grpc
import pytest
import trustme
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SpanExportResult

from otel_gate.serving.listening import listen_address
from otel_gate.settings import Settings
from tests.sidecar.harness import JSON, answer, batch, next_hop, sidecar
from tests.sidecar.test_conformance import sdk_spans


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return certificate


def test_the_default_addresses_are_loopback():
    assert all(listen_address(text, "").is_loopback for text in (Settings().grpc, Settings().http))


def test_a_token_guards_everything_but_the_health_check(tmp_path):
    with sidecar(tmp_path, env={"OTEL_GATE_TOKEN": "s3cret"}) as gate:
        for headers in ({}, {"authorization": "Bearer s3cre"}, {"authorization": "Basic s3cret"}):
            assert gate.post(batch(answer()), headers).status == gate.get("/metrics", headers).status == 401
            with pytest.raises(grpc.RpcError) as caught:
                gate.call(batch(answer()), metadata=list(headers.items()))
            assert caught.value.code() is grpc.StatusCode.UNAUTHENTICATED
        assert gate.post(b"", {"authorization": "Bearer é"}).status == 401
        assert gate.queued() == []
        right = {"authorization": "bearer s3cret"}
        assert gate.post(batch(answer()), right).status == gate.get("/metrics", right).status == 200
        gate.call(batch(answer()), metadata=list(right.items()))
        assert len(gate.queued()) == 2
        assert gate.get("/healthz").status == 200
        assert "s3cre" not in gate.log


def test_both_ports_serve_tls_and_nothing_else(tls, tmp_path):
    with sidecar(tmp_path, "--tls-cert", "cert.pem", "--tls-key", "key.pem", ca=tmp_path / "ca.pem") as gate:
        assert gate.post(batch(answer())).status == 200
        credentials = grpc.ssl_channel_credentials(gate.ca.read_bytes())
        exporter = OTLPSpanExporter(f"https://{gate.grpc}", credentials=credentials)
        assert exporter.export(sdk_spans()) is SpanExportResult.SUCCESS
        gate.ca = None
        with pytest.raises((ConnectionError, ssl.SSLError)):
            gate.post(batch(answer()))
        with pytest.raises(grpc.RpcError):
            gate.call(batch(answer()))
        assert len(gate.queued()) == 2
        assert "Traceback" not in gate.log


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_the_next_hop_gets_spans_and_headers_only_if_its_certificate_is_trusted(transport, tls, tmp_path):
    with next_hop(tls) as hop:
        flags = ["--forward", hop.urls[transport], "--forward-headers", "X-Key=hush"]
        with sidecar(tmp_path, *flags) as gate:
            assert gate.post(batch(answer())).status == 503
            assert "TLS" in gate.log
        assert not hop.arrivals
        with sidecar(tmp_path, *flags, "--forward-ca", "ca.pem") as gate:
            assert gate.post(batch(answer())).status == 200
        assert hop.arrivals[0].headers["x-key"] == "hush"


def test_what_a_bad_request_holds_stays_out_of_the_log(gate):
    body = '{"resourceSpans": [{"scopeSpans": [{"spans": [{"kind": "PRIVATE"}]}]}]}'
    assert gate.post(body, JSON).status == 400
    with socket.create_connection(listen_address(gate.http, "")) as raw:
        raw.sendall(b"POST /v1/traces HTTP/1.1\r\nPRIVATE \x00 words\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert "cannot be decoded" in gate.log
    assert "PRIVATE" not in gate.log
