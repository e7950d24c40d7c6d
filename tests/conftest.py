import os

import pytest

from tests.judge.fakes import NO_CLOUD_METADATA, FakeApi

os.environ.update(NO_CLOUD_METADATA)  # before any test module is imported: Google's library reads it then
JUDGE_PREFIXES = ("OPENAI_", "ANTHROPIC_", "TYPESAFE_", "AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch, tmp_path):
    """No test reads the developer's settings or keys, or writes to their queue."""
    for name in os.environ.keys() - NO_CLOUD_METADATA.keys():
        if name.startswith(("OTEL_", *JUDGE_PREFIXES, "PHOENIX_", "MLFLOW_", "LANGFUSE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def api(monkeypatch):
    """Every hosted provider's address and key point at one fake."""
    with FakeApi() as fake:
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        yield fake
