"""Streams the steps of trace files through a gate."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from otel_gate.formats.files import read_file
from otel_gate.gate import Gate
from otel_gate.model.decision import Triaged
from otel_gate.model.errors import GateError
from otel_gate.model.span import Record

LONG_INPUT_BYTES = 5_000_000


def steps_of(files: Sequence[Path], gate: Gate) -> Iterator[list[Triaged]]:
    """Batches of decided steps. A span that appears twice is marked `resent`."""
    for path in files:
        with _opened(path) as stream:
            for batch in read_file(stream, "standard input" if str(path) == "-" else str(path)):
                triage: Any = gate.triage_record if isinstance(batch[0], Record) else gate.triage
                yield [step for step in map(triage, batch) if step is not None]


def _opened(path: Path) -> AbstractContextManager[BinaryIO]:
    if str(path) == "-":
        return nullcontext(sys.stdin.buffer)
    try:
        if sys.stderr.isatty() and path.stat().st_size > LONG_INPUT_BYTES:
            from rich import console, markup, progress

            name = markup.escape(path.name)
            return progress.open(path, "rb", description=name, console=console.Console(stderr=True), transient=True)
        return path.open("rb")
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from error
