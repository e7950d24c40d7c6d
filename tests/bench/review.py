"""The review pages, search, `queue stats`, `label` and `export`, on queues that are full under the default limits."""

import json
import re
import subprocess
import tempfile
import time
import timeit
from pathlib import Path
from urllib.parse import quote
from urllib.request import Request, urlopen

from otel_gate.ranking.stats import read_stats
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.bench.commands import BIN, measured
from tests.bench.full_queue import CHINESE, ENGLISH, fill
from tests.integration.postgres_server import PostgresServer

GATE = BIN / "otel-gate"
TOKEN = "bench"
PAGES = {
    "Overview": "",
    "List": "conversations",
    "List, by service, outcome and tool": "conversations?service=service-1&outcome=fail&tool=tool_7",
    "List, by period": "conversations?since=3d&until=2d&outcome=pass",
    "List, by rule": "conversations?rule=final_answer",
    "Search for a word that none has": "conversations?q=zzzzzz",
    "Search for a rare word": "conversations?q={rare}",
    "Search for three common words": "conversations?q={common}",
    "Next conversation to review": "next",
    "Conversation of 499 steps": "conversations/{longest}",
}


def pages(queue, longest, words):
    """The median of five, in milliseconds on the clock, from request to last byte."""
    named = {"longest": longest, "rare": quote(words[5000]), "common": quote(" ".join(words[10:13]))}
    command, started = [GATE, "review", "--queue", queue, "--port", "0", "--token", TOKEN], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            yield "First start of review, which indexes all of it, ms", (time.perf_counter() - started) * 1000
            for name, path in PAGES.items():
                yield f"{name}, ms", sorted(_fetch(url + path.format(**named)) for _ in range(5))[2]
        finally:
            server.terminate()


def figures(queue, words):
    longest, stats = fill(queue, 1, words), [GATE, "queue", "stats", "--format", "json", "--queue", queue]
    stored = json.loads(subprocess.check_output(stats))
    yield from {"Jobs": sum(stored["states"].values()), "Stored, MB": stored["megabytes"]}.items()
    yield from pages(queue, longest, words)
    label = [GATE, "label", f"{7:032x}:{1:016x}", "pass", "--queue", queue]
    for name, command in {"queue stats": stats, "label": label}.items():
        yield f"{name}, ms", _best(lambda command=command: subprocess.run(command, capture_output=True, check=True))
    yield "queue stats without starting Python, ms", _best(lambda: _stats(queue))
    [(seconds, megabytes)] = measured([GATE, "export", "--queue", queue], rounds=1)
    yield from {"export, CPU ms": seconds * 1000, "export, peak MB": megabytes}.items()


def _stats(location):
    with open_queue(settings := Settings(queue=location), "read") as queue:
        read_stats(queue, settings)


def _best(work):
    return min(timeit.repeat(work, number=1)) * 1000


def _fetch(url):
    started = time.perf_counter()
    with urlopen(Request(url, headers={"Authorization": f"Bearer {TOKEN}"})) as reply:
        reply.read()
    return (time.perf_counter() - started) * 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, PostgresServer() as server:
        columns = {
            "SQLite": dict(figures(str(Path(folder, "english.db")), ENGLISH)),
            "in Chinese": dict(figures(str(Path(folder, "chinese.db")), CHINESE)),
            "PostgreSQL": dict(figures(server.new_database(), ENGLISH)),
            "in Chinese ": dict(figures(server.new_database(), CHINESE)),
        }
    print(f"{'':<54}", *(f"{name:>12}" for name in columns))
    for name in columns["SQLite"]:
        print(f"{name:<54}", *(f"{column[name]:>12,.0f}" for column in columns.values()))
