import pytest

from otel_gate.judge import Judge

HOSTED = ["jev", "openai-decisions", "openai", "anthropic", "nvidia:small"]
HOSTED += ["gemini:gemini-3.8-flash", "openrouter:openai/gpt-6-luna", "litellm:gpt-6-luna"]
SELF_HOSTED = ["llamacpp", "ollama:small", "vllm:small", "compatible:small", "local"]


@pytest.fixture
def api(api, in_an_empty_folder):
    return api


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
