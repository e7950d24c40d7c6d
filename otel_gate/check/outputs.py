"""The files that a check writes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from otel_gate.errors import GateError
from otel_gate.steps.step import Step


class _Line(msgspec.Struct, gc=False):
    trace_id: str
    span_id: str
    verdict: str
    rule: str
    reason: str
    risk: float | None
    input_tokens: int


_encode_lines = msgspec.json.Encoder().encode_lines


def verdict_lines(steps: Sequence[Step]) -> bytes:
    return _encode_lines(
        _Line(
            step.span.trace_id,
            step.span.span_id,
            step.decision.verdict,
            step.decision.rule,
            step.decision.reason,
            step.decision.risk if step.decision.verdict == "UNCERTAIN" else None,
            step.usage.input if step.billed and step.usage else 0,
        )
        for step in steps
    )


@contextmanager
def written(path: Path, inputs: Sequence[Path]) -> Iterator[BinaryIO]:
    """Replace `path` only once it is complete, and never when it is one of the inputs."""
    try:
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise GateError(f"{path} is an input; name another file to write")
        if path.is_symlink() or (path.exists() and not path.is_file()):  # such as /dev/stdout
            with path.open("wb") as stream:
                yield stream
            return
        partial = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with partial.open("wb") as stream:
                yield stream
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise GateError(f"{path}: {error.strerror}") from error
