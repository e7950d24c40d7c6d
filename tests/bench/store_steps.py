"""Prints the CPU microseconds that `Queue.put` takes for each step. It runs under this release and the one before.

usage: python store_steps.py QUEUE SPANS_A_BATCH FILE...
"""

import gc
import sys
import time
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from otel_gate.dialects.conversation import CONVERSATION_KEYS
from otel_gate.formats.files import read_file
from otel_gate.gate import Gate
from otel_gate.settings import Settings
from otel_gate.store import open_queue

MOST_BATCHES, SPANS = 600, 12_000


def fresh_spans(paths):
    """The files' spans over and over, each time with new ids."""
    spans = []
    for path in map(Path, paths):
        with path.open("rb") as stream:
            spans += [span for batch in read_file(stream, str(path)) for span in batch]
    while True:
        salt = time.time_ns() * 0x9E3779B97F4A7C15 % 2**64
        for span in spans:
            ids = {key: f"{value}{salt}" for key, value in span.attributes.items() if key in CONVERSATION_KEYS}
            ids |= {key: f"{value}{salt}" for key, value in span.attributes.items() if key.endswith("response.id")}
            own = {name: getattr(span, name) for name in ("trace_id", "span_id", "parent_id")}
            own = {name: id and f"{int(id, 16) ^ salt:0{len(id)}x}" for name, id in own.items()}
            yield replace(span, attributes={**span.attributes, **ids}, **own)


def main(location, spans_a_batch, *paths):
    gate, spans, size = Gate(settings := Settings(queue=location)), fresh_spans(paths), int(spans_a_batch)
    spent = steps = 0
    with open_queue(settings) as queue:
        for number in range(min(MOST_BATCHES, SPANS // size) + 1):
            triaged = list(filter(None, map(gate.triage, islice(spans, size))))
            if batch := gate.account(triaged):
                gc.freeze()
                started = time.process_time()
                queue.put(batch)
                if steps or number:  # the first also compiles the statements
                    spent, steps = spent + time.process_time() - started, steps + len(triaged)
    print(1e6 * spent / steps)


if __name__ == "__main__":
    main(*sys.argv[1:])
