"""The files that a check writes."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from otel_gate.check.inputs import files_in
from otel_gate.model.errors import GateError


@contextmanager
def written(path: Path, inputs: Sequence[Path]) -> Iterator[BinaryIO]:
    """Replace `path` only once it is complete, and never when it is one of the inputs."""
    try:
        if path.exists() and any(each.exists() and path.samefile(each) for given in inputs for each in files_in(given)):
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
