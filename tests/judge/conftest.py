import pytest

from otel_gate.judge import Judge
from tests.judge.fakes import FakeApi

HOSTED = ["jev", "openai-decisions", "openai", "anthropic", "nvidia:small"]
SELF_HOSTED = ["llamacpp", "ollama:small", "vllm:small", "compatible:small", "local"]


@pytest.fixture
def api(monkeypatch, tmp_path):
    """Every hosted provider's address and key point at one fake."""
    monkeypatch.chdir(tmp_path)
    with FakeApi() as fake:
        for name, value in fake.environment().items():
            monkeypatch.setenv(name, value)
        yield fake


@pytest.fixture
def judge(api):
    """Makes judges that talk to `api`."""
    made = []

    def make(name, **options):
        made.append(Judge(name, **({"url": api.url} if name.removeprefix("chat:") in SELF_HOSTED else {}) | options))
        return made[-1]

    yield make
    for one in made:
        one.close()
