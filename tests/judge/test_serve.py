"""`otel-gate judge serve` as a process, called by the unmodified typesafe-sdk."""

import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager

import httpx2
import pytest
import trustme
import typesafe_sdk as ts

from otel_gate.judge import FormatError, Judge
from otel_gate.judge.server import MAX_WAITING
from tests.integration.programs import free_port, running
from tests.judge.examples import QUESTIONS, STATE
from tests.judge.fakes import EXPLANATION, Failure, FakeApi, Pick, Refusal, Text

SERVE = [sys.executable, "-m", "otel_gate", "judge", "serve"]
BODY = {"state": "text", "questions": {"q": {"type": "noul", "instructions": "Well?"}}}


@contextmanager
def serving(folder, *flags):
    port = free_port()
    with running(folder, [*SERVE, "--listen", f"127.0.0.1:{port}", *flags], ports=[port]) as process:
        yield port
    assert process.returncode == 0
    assert "Traceback" not in process.log.read_text()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    with FakeApi() as model, serving(folder, "--judge", "compatible:small", "--judge-url", model.url) as port:
        model.served_at = f"http://127.0.0.1:{port}"
        yield model


@pytest.fixture
def model(started):
    started.script, started.requests = [], []
    return started


@pytest.fixture
def client(model):
    with ts.TypeSafeClient(api_key="any", base_url=model.served_at, retry=ts.RetryPolicy(max_retries=0)) as opened:
        yield opened


def test_the_official_client_works_unmodified(model, client):
    model.script = [Pick(yes=0.2, option=1)]
    questions = {
        "urgent": ts.Noul(instructions="Is it urgent?"),
        "team": ts.Choice(criteria=dict.fromkeys(["a", "b", "c", "d"])),
        "mood": ts.Score(instructions="How upset?", criteria=["calm", {"very": "angry"}]),
    }
    reply = client.system_one(state={"ticket": "charged twice " * 200}, questions=questions)
    assert reply.raw_http_response.request.headers["Content-Encoding"] == "zstd"
    assert reply.nouls["urgent"].noul == 0.2
    assert reply.choices["team"].probabilities == {"a": 0.05, "b": 0.85, "c": 0.05, "d": 0.05}
    assert (reply.scores["mood"].score, reply.scores["mood"].legend[1]) == (0.85, {"very": "angry"})
    assert (reply.model, reply.usage.input_tokens) == ("small", 300)
    assert reply.raw_http_response.json()["calibrated"] is False
    assert [listed.name for listed in client.models.list().models] == ["compatible:small"]


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [
        ([Text("no"), Text("no")], 502, "format_error"),
        ([Refusal()], 422, "refused"),
        ([Failure(413)], 400, "max_tokens_exceeded"),
        ([Failure(401)], 503, "unavailable"),
    ],
)
def test_each_failure_has_its_status(model, client, script, status, code):
    model.script = script
    with pytest.raises(ts.TypeSafeAPIError) as raised:
        client.system_one(**BODY)
    assert (raised.value.status, raised.value.body["detail"]["error_type"]) == (status, code)


def test_an_emulated_answer_stays_uncalibrated_through_the_jev_back_end(model):
    with Judge("jev", url=model.served_at) as judge:
        assert judge.ask(STATE, QUESTIONS).calibrated is False
        model.script = [Text("no")] * 4
        with pytest.raises(FormatError):
            judge.ask(STATE, QUESTIONS)


def test_concurrent_calls_are_all_answered(model, client):
    with ThreadPoolExecutor(24) as pool:
        assert {reply.nouls["q"].noul for reply in pool.map(lambda _: client.system_one(**BODY), range(48))} == {0.9}


def test_it_explains_but_does_not_chat(model):
    explained = httpx2.post(f"{model.served_at}/v1/explain", json={"state": "text", "request": "Why?"})
    assert explained.json()["text"] == EXPLANATION
    chat = httpx2.post(f"{model.served_at}/v1/chat/completions", json={"messages": []})
    assert (chat.status_code, chat.json()["detail"]["error_type"]) == (400, "decision_only")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "page.example:4319"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_a_request_that_a_web_page_could_make_spends_nothing(model, headers, status):
    assert httpx2.post(f"{model.served_at}/v1/systemone", json=BODY, headers=headers).status_code == status
    assert not model.requests


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b'"\xff"', 400),
        (b'{"state": "x"}', 400),
        (b"[" * 100_000, 400),
        (b" " * 9_000_000, 413),
    ],
    ids=["cut", "list", "not UTF-8", "no questions", "deep", "large"],
)
def test_a_bad_body_gets_a_clear_error(model, content, status):
    reply = httpx2.post(
        f"{model.served_at}/v1/systemone", content=content, headers={"Content-Type": "application/json"}
    )
    assert (reply.status_code, reply.json()["detail"]["error_type"]) == (status, "invalid_request")


def test_a_call_past_those_that_may_wait_gets_429_and_the_rest_are_answered(api, tmp_path):
    answering, room = threading.Event(), 1 + MAX_WAITING
    api.decide = lambda request: answering.wait(60) and Pick()
    with (
        serving(tmp_path, "--judge", "jev", "--judge-url", api.url, "--concurrency", "1") as port,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, limits=httpx2.Limits()) as http,
        ThreadPoolExecutor(room + 1) as callers,
    ):
        calls = [callers.submit(http.post, "/v1/systemone", json=BODY) for _ in range(room + 1)]
        try:
            refused = next(as_completed(calls, 30)).result()
        finally:
            answering.set()
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert sorted(call.result().status_code for call in calls) == [200] * room + [429]
        assert http.post("/v1/systemone", json=BODY).status_code == 200


def test_with_a_token_and_tls_only_its_holder_is_served(api, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    flags = ["--judge", "jev", "--judge-url", api.url, "--token", "open-sesame", "--tls-cert", "server.pem"]
    flags += ["--tls-key", "server.pem"]
    with serving(tmp_path, *flags) as port, httpx2.Client(base_url=f"https://127.0.0.1:{port}", verify=trust) as http:
        assert http.get("/healthz").status_code == 200
        for headers in ({}, {"Authorization": "Bearer wrong"}):
            assert http.post("/v1/systemone", json=BODY, headers=headers).status_code == 401
        assert not api.requests
        http.headers["Authorization"] = "Bearer open-sesame"
        assert http.post("/v1/systemone", json=BODY).json()["calibrated"] is True
        explained = http.post("/v1/explain", json={"state": "text", "request": "Why?"})
    assert (explained.status_code, explained.json()["detail"]["error_type"]) == (400, "decision_only")
    assert "open-sesame" not in str(api.requests)


def test_it_refuses_to_start_off_loopback_without_a_token(api):
    # No judge is named, so nothing could listen even if the check were missing.
    ran = subprocess.run([*SERVE, "--listen", "0.0.0.0:0"], capture_output=True, text=True, timeout=60)
    assert ran.returncode == 2 and "OTEL_GATE_TOKEN" in ran.stderr
