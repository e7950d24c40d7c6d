"""The worker's own learning. It runs `otel-gate learn` as a child, which can hold up neither calls nor a host."""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, NamedTuple

from otel_gate.settings import PREFIX, Settings
from otel_gate.store import QueueError, models
from otel_gate.store.queue import Queue

CHECK_SECONDS = 30.0

log = logging.getLogger(__name__)


class _LearningProcess(NamedTuple):
    service: str
    process: subprocess.Popen[bytes]
    output: IO[bytes]


class Learner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._attempt: _LearningProcess | None = None
        self._next_look = time.monotonic() + CHECK_SECONDS
        self._has_explained = False

    def keep_up(self, queue: Queue) -> None:
        if self._attempt and self._attempt.process.poll() is not None:
            self._finish(self._attempt)
        if not self._attempt and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + CHECK_SECONDS
            self._start(queue)

    def catch_up(self, queue: Queue, is_stopping: Callable[[], bool]) -> None:
        """Wait for all the learning that is due."""
        while not is_stopping() and (attempt := self._attempt or self._start(queue)):
            with suppress(subprocess.TimeoutExpired):
                attempt.process.wait(0.25)
                self._finish(attempt)

    def stop(self, queue: Queue) -> None:
        if attempt := self._attempt:
            self._end(attempt)
            with suppress(QueueError):  # the claim lapses anyway
                models.release(queue, attempt.service)

    def _start(self, queue: Queue) -> _LearningProcess | None:
        if self._has_explained or (service := models.claim_due(queue)) is None:
            return None
        if obstacle := _obstacle():
            models.release(queue, service)
            log.info("there are enough results to learn risk from, but %s", obstacle)
            self._has_explained = True
            return None
        command = [sys.executable, "-P", "-m", "otel_gate", "learn", f"--service={service}", f"--config={os.devnull}"]
        try:
            output = tempfile.TemporaryFile()  # noqa: SIM115
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=self._environment(queue)
            )
        except (OSError, ValueError) as error:
            log.warning("learning could not start: %s", error)
            return None
        self._attempt = _LearningProcess(service, process, output)
        return self._attempt

    def _finish(self, attempt: _LearningProcess) -> None:
        """After a failure the claim is left to lapse, so that the next try waits."""
        said = self._end(attempt)
        if attempt.process.returncode:
            log.warning("learning failed: %s", said or f"it ended with status {attempt.process.returncode}")
        else:
            log.info("%s", said)

    def _end(self, attempt: _LearningProcess) -> str:
        """Returns the child's last line."""
        self._attempt = None
        attempt.process.kill()
        attempt.process.wait()
        with attempt.output as output:
            output.seek(0)
            return output.read().decode(errors="replace").strip().rpartition("\n")[2]

    def _environment(self, queue: Queue) -> dict[str, str]:
        """The queue's URL may hold a password, which a command line would show. The child must not be traced."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
        named = self._settings.queue or ""
        own = {"QUEUE": named if "://" in named else queue.name, "RISK_MODEL": self._settings.risk_model or ""}
        quiet = {"OTEL_SDK_DISABLED": "true", "OMP_NUM_THREADS": "1"}
        return kept | quiet | {PREFIX + name: value for name, value in own.items()}


def _obstacle() -> str | None:
    if not find_spec("scipy"):
        return "that needs the learn extra: pip install 'otel-gate[learn]'"
    if not Path(sys.executable or "").name.lower().startswith("python"):  # as under uWSGI
        return "this program embeds Python; run `otel-gate learn` from time to time"
    return None
