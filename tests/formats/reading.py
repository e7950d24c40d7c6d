import io
import json

import pytest

from otel_gate.formats.backlog import Backlog
from otel_gate.formats.files import read_into
from otel_gate.formats.skipped import Skipped
from otel_gate.model.errors import GateError


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation("seek")


def read(data, skipped=None):
    stream = Pipe(data.encode() if isinstance(data, str) else data)
    with Backlog() as backlog:
        batches = [*read_into(backlog, skipped or Skipped(), stream, "in"), *backlog.batches()]
    return [item for batch in batches for item in batch]


def refusal(data):
    with pytest.raises(GateError) as caught:
        read(data)
    return str(caught.value)


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)
