"""Prints the CPU microseconds that `Queue.put` takes for each step. It runs under this release and the one before.

usage: python store_steps.py QUEUE SPANS_A_BATCH [FILE...]      with no file, it makes up chats of five turns
"""

import gc
import random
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
from tests.spans import assistant, chat, span, system, user

MOST_BATCHES, SPANS = 600, 12_000


def chats():
    dice = random.Random(1)
    for number in range(500):
        history = [system("Be exact. " * 400)]
        for turn in range(5):
            asked, answer = (dice.randbytes(size).hex(" ", 3) + "." for size in (80, 300))
            history.append(user(asked))
            attributes = chat(answer, history=history) | {"gen_ai.conversation.id": f"chat-{number}-"}
            yield span(turn, attributes, trace_id=dice.randbytes(16).hex())
            history.append(assistant(answer))


def fresh_spans(paths):
    """The files' spans over and over, each time with new ids."""
    spans = [] if paths else list(chats())
    for path in map(Path, paths):
        with path.open("rb") as stream:
            spans += [each for batch in read_file(stream, str(path)) for each in batch]
    while True:
        salt = time.time_ns() * 0x9E3779B97F4A7C15 % 2**64
        for each in spans:
            ids = {key: f"{value}{salt}" for key, value in each.attributes.items() if key in CONVERSATION_KEYS}
            ids |= {key: f"{value}{salt}" for key, value in each.attributes.items() if key.endswith("response.id")}
            own = {name: getattr(each, name) for name in ("trace_id", "span_id", "parent_id")}
            own = {name: id and f"{int(id, 16) ^ salt:0{len(id)}x}" for name, id in own.items()}
            yield replace(each, service="service-0", attributes={**each.attributes, **ids}, **own)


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
