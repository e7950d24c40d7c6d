"""Which back end a name gives, and where each key may go."""

import logging
import subprocess
import sys

import pytest

from otel_gate.judge import Judge, Unavailable
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings
from tests.judge.conftest import HOSTED, SELF_HOSTED
from tests.judge.examples import QUESTIONS, STATE
from tests.judge.fakes import KEYS, Failure, FakeApi


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (None, "no judge is named"),
        ("opnai:gpt-6-luna", "did you mean openai"),
        ("gpt-6-luna", "provider:model"),
        ("ollama", "name a model"),
        ("compatible:small", "needs judge_url"),
        ("chat:jev", "cannot chat"),
        ("vllm:small@http://", "must look like"),
        ("vllm:small@http://127.0.0.1:99999", "must look like"),
        ("vllm:small@http://me:hunter2@127.0.0.1:1", "holds credentials"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(api, name, cause):
    with pytest.raises(SettingsError, match=cause) as raised:
        Judge(name)
    assert "hunter2" not in str(raised.value)


def test_a_missing_key_or_extra_is_named(api, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(SettingsError, match="needs ANTHROPIC_API_KEY"):
        Judge("anthropic")
    monkeypatch.setitem(sys.modules, "typesafe_sdk", None)
    with pytest.raises(SettingsError, match=r"otel-gate\[jev\]"):
        Judge("jev")


def test_auto_takes_jev_then_the_local_server_then_a_small_cloud_model(api, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "otel_gate")
    assert Judge("auto", url=api.url).name == "jev:jev-latest"
    assert "auto chose jev:jev-latest because TYPESAFE_API_KEY is set" in caplog.text
    monkeypatch.delenv("TYPESAFE_API_KEY")
    assert Judge("auto", url=api.url).name == "local"
    assert Judge("auto").name == "openai:gpt-6-luna"
    monkeypatch.delenv("OPENAI_API_KEY")
    assert Judge("auto").name == "anthropic:claude-haiku-5-5"
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(SettingsError, match="auto found nothing"):
        Judge("auto")
    assert not api.requests


def test_auto_does_not_move_to_the_cloud_when_the_local_server_fails(api, judge, monkeypatch):
    monkeypatch.delenv("TYPESAFE_API_KEY")
    with FakeApi(lambda _: Failure(404)) as local, pytest.raises(Unavailable):
        judge("auto", url=local.url).ask(STATE, QUESTIONS)
    assert not api.requests


OWNERS = ["TYPESAFE", "OPENAI", "OPENAI", "ANTHROPIC", "NVIDIA", "GEMINI", "OPENROUTER", "LITELLM_PROXY"]


@pytest.mark.parametrize(("name", "owner"), list(zip(HOSTED, OWNERS, strict=True)))
def test_a_provider_gets_its_own_key_and_no_other(api, judge, name, owner):
    judge(name, key="local-secret").ask(STATE, QUESTIONS)
    assert [value for value in api.requests[0].headers.values() if "secret" in value] == [f"Bearer {KEYS[owner]}"]


@pytest.fixture
def secrets_everywhere(monkeypatch):
    for name in ("OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, "ambient-secret")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "X-Gateway-Key: ambient-secret\nAuthorization: Bearer ambient-secret")


@pytest.mark.parametrize("name", HOSTED + SELF_HOSTED)
@pytest.mark.parametrize("key", [None, "local-secret"])
def test_a_url_of_the_users_gets_nothing_from_the_environment(api, judge, secrets_everywhere, name, key):
    judge(name, url=api.url, key=key).ask(STATE, QUESTIONS)
    sent = [value for value in api.requests[0].headers.values() if "secret" in value]
    assert sent == ([f"Bearer {key}"] if key else [])


def test_nvidia_gets_none_of_openais_headers(api, judge, secrets_everywhere):
    judge("nvidia:small").ask(STATE, QUESTIONS)
    assert [value for value in api.requests[0].headers.values() if "secret" in value] == [f"Bearer {KEYS['NVIDIA']}"]


@pytest.mark.parametrize("name", ["jev", "openai", "anthropic"])
def test_a_redirect_is_not_followed(api, judge, name):
    with FakeApi() as elsewhere, pytest.raises(Unavailable, match="307"):
        api.decide = lambda request: Failure(307, headers={"Location": elsewhere.url + request.path})
        judge(name).ask(STATE, QUESTIONS)
    assert not elsewhere.requests


def test_a_hosted_second_judge_keeps_its_own_address_and_key(api):
    with FakeApi() as local:
        settings = Settings(judge="llamacpp", judge_url=local.url, judge_key="local-secret")
        for name in (None, "ollama:small", "anthropic", f"vllm:small@{api.url}"):
            with Judge.from_settings(settings, name) as judge:
                judge.ask(STATE, QUESTIONS)
    assert [request.headers["authorization"] for request in local.requests] == ["Bearer local-secret"] * 2
    assert [request.headers.get("authorization") for request in api.requests] == [f"Bearer {KEYS['ANTHROPIC']}", None]


def test_an_sdk_is_imported_only_when_its_back_end_is_named(api):
    script = """
import sys, otel_gate.judge
loaded = lambda: print(sorted({"openai", "anthropic", "typesafe_sdk", "httpx2", "aiohttp"} & set(sys.modules)))
loaded(); otel_gate.judge.Judge("jev"); loaded()
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["[]", "['httpx2', 'typesafe_sdk']"]
