"""A real llama.cpp server with SmolLM2-360M-Instruct, both put in place by install/llama.sh."""

from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.request import urlopen

from tests.integration.programs import TOOLS, eventually, free_port, running

MODEL = "smol"
WEIGHTS = TOOLS / "models/smollm2-360m-instruct.gguf"


@contextmanager
def llama_server(folder, threads=2):
    """Yields the server's URL once the model is loaded."""
    port = free_port()
    command = [TOOLS / "bin/llama-server", "-m", WEIGHTS, "--alias", MODEL]
    command += ["--host", "127.0.0.1", "--port", port, "-c", 2048, "-t", threads, "-np", 1, "--no-webui"]

    def loaded():
        try:
            urlopen(f"http://127.0.0.1:{port}/health", timeout=10).close()
        except HTTPError as error:
            raise AssertionError(f"the model is not loaded: {error}") from error

    with running(folder, command, ports=[port]):
        eventually(loaded)
        yield f"http://127.0.0.1:{port}"
