"""Real Ollama and a real LiteLLM proxy, put in place by their scripts in install/, and kept off the network."""

import json
import subprocess
from contextlib import contextmanager

from tests.integration.llama_server import MODEL, WEIGHTS
from tests.integration.programs import TOOLS, environment, free_port, running

LITELLM_KEY = "sk-loopback-only-0123456789"
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@contextmanager
def ollama(folder, default_context):
    """Yields the URL of a server that has llama.cpp's test model."""
    port = free_port()
    env = {"HOME": folder, "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MODELS": folder / "models"}
    env |= {"OLLAMA_NO_CLOUD": 1, "OLLAMA_CONTEXT_LENGTH": default_context}
    (folder / "Modelfile").write_text(f"FROM {WEIGHTS}\nPARAMETER num_thread 1\n")
    with running(folder, [TOOLS / "bin/ollama", "serve"], ports=[port], env=env):
        create = [TOOLS / "bin/ollama", "create", MODEL]
        subprocess.run(create, cwd=folder, env=environment(**env), check=True, capture_output=True)
        yield f"http://127.0.0.1:{port}"


@contextmanager
def litellm(folder, models):
    """Yields the URL of a proxy whose `model_list` is `models`."""
    port = free_port()
    config = {"model_list": models, "general_settings": {"master_key": LITELLM_KEY}}
    (folder / "litellm.yaml").write_text(json.dumps(config | {"router_settings": {"num_retries": 0}}))
    env = {f"LITELLM_LOCAL_{name}": True for name in _LITELLM_DOWNLOADS} | {"LITELLM_TELEMETRY_DISABLED": True}
    command = [TOOLS / "bin/litellm", "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port]
    with running(folder, command, ports=[port], env=env):
        yield f"http://127.0.0.1:{port}"
