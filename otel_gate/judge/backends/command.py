"""What the command-line back ends share: one run, in an empty folder, with the prompt on standard input."""

import asyncio
import os
import shutil
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from subprocess import PIPE, CompletedProcess

from otel_gate.judge.backends.chat import ChatBackend
from otel_gate.judge.emulation.prompts import Prompt
from otel_gate.judge.errors import Unavailable
from otel_gate.model.errors import SettingsError

# Telemetry settings would send the tool's own spans to the gate, and the rest are other providers' keys.
_WITHHELD: tuple[str, ...] = ("OTEL_", "CLAUDE_CODE_ENABLE_TELEMETRY", "TYPESAFE_", "NVIDIA_", "OPENAI_", "ANTHROPIC_")
_WITHHELD += ("AZURE_OPENAI_", "GEMINI_", "OPENROUTER_", "LITELLM_")


class CommandBackend(ChatBackend):
    default_model = ""  # the tool's own
    may_think = False  # their output has no cap
    own_variables: str  # the prefix of its provider's settings

    def __init__(self, name: str, model: str, url: str | None, key: str | None) -> None:
        super().__init__(name, model, url, key)
        if url:
            raise SettingsError(f"judge: {name} is a command and cannot use judge_url")
        if not (program := shutil.which(name)):
            raise SettingsError(f"judge: the {name} command is not on PATH")
        self._program = Path(program).absolute()

    def limit(self, prompt: Prompt) -> None:
        """These tools add prompts and turns of their own, so no count of tokens bounds a run."""

    async def run(self, arguments: list[str], prompt: Prompt) -> CompletedProcess[bytes]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(self.own_variables) or not name.startswith(_WITHHELD)
        }
        with tempfile.TemporaryDirectory(prefix="otel-gate-") as empty:
            try:
                process = await asyncio.create_subprocess_exec(
                    self._program,
                    *arguments,
                    cwd=empty,
                    env=environment,
                    stdin=PIPE,
                    stdout=PIPE,
                    stderr=PIPE,
                    start_new_session=True,
                )
            except OSError as error:
                raise Unavailable(f"cannot start the command: {error.strerror}") from None
            try:
                output, errors = await process.communicate(f"{prompt.system}\n\n{prompt.user}".encode())
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
                raise
        return CompletedProcess(arguments, await process.wait(), output, errors)

    def failure(self, ran: CompletedProcess[bytes]) -> Unavailable:
        detail = (ran.stderr or ran.stdout).decode(errors="replace")[-1000:]
        message = f"the command failed (exit {ran.returncode}); check that it is logged in and up to date"
        return Unavailable(message, billed=True, detail=detail)
