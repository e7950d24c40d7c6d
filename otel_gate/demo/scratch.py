"""Where the demos run."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from unittest.mock import patch


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Away from the user's queue and settings, which might name a judge."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), patch.dict(os.environ, environment, True):
        yield
