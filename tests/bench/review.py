"""The review pages, `queue stats`, `export` and the migration, on a full queue and on a tenth of it.

python -m tests.bench.review [redis]
"""

import json
import re
import subprocess
import sys
import tempfile
import time
import timeit
from contextlib import nullcontext
from pathlib import Path
from urllib.request import urlopen

from otel_gate.ranking.stats import read_stats
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.bench.commands import BIN, measured
from tests.bench.full_queue import fill, fill_format_1
from tests.integration.redis_server import RedisServer

GATE = BIN / "otel-gate"
PAGES = {
    "Overview": "",
    "List": "conversations",
    "List, by service, outcome and tool": "conversations?service=service-1&outcome=fail&tool=tool_7",
    "List, by period": "conversations?since=3d&until=2d&outcome=pass",
    "Search that finds nothing, one page": "conversations?q=absent",
    "Next conversation to review": "next",
    "Conversation of 499 steps": "conversations/{longest}",
}


def pages(queue, longest):
    """The best of five, in milliseconds on the clock, from request to last byte."""
    with subprocess.Popen(
        [GATE, "review", "--queue", queue, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            for name, path in PAGES.items():
                yield f"{name}, ms", min(_fetch(url + path.format(longest=longest)) for _ in range(5))
        finally:
            server.terminate()


def figures(share, on_redis):
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(folder, "--appendonly", "no") if on_redis else nullcontext() as redis,
    ):
        queue, old = redis.url if redis else str(Path(folder, "queue.db")), Path(folder, "old.db")
        longest = fill(queue, share)
        stats = [GATE, "queue", "stats", "--format", "json", "--queue"]
        stored = json.loads(subprocess.check_output([*stats, queue]))
        yield from {"Jobs": sum(stored["states"].values()), "Stored, MB": stored["megabytes"]}.items()
        yield from pages(queue, longest)
        [(seconds, _)] = measured([*stats, queue], rounds=5)
        yield "queue stats, CPU ms", seconds * 1000
        yield "  of which reading the queue, ms", min(timeit.repeat(lambda: _stats(queue), number=1)) * 1000
        [(seconds, megabytes)] = measured([GATE, "export", "--queue", queue], rounds=1)
        yield from {"export, CPU ms": seconds * 1000, "export, peak MB": megabytes}.items()
        if not on_redis:
            fill_format_1(old, share)
            [(seconds, megabytes)] = measured([*stats, old], rounds=1)
            yield from {"Migration, CPU ms": seconds * 1000, "Migration, peak MB": megabytes}.items()


def _stats(location):
    with open_queue(settings := Settings(queue=location), "read") as queue:
        read_stats(queue, settings)


def _fetch(url):
    started = time.perf_counter()
    with urlopen(url) as reply:
        reply.read()
    return (time.perf_counter() - started) * 1000


if __name__ == "__main__":
    tenth, full = (dict(figures(share, sys.argv[1:] == ["redis"])) for share in (0.1, 1))
    print(f"{'':<42}{'A tenth':>10}{'Full':>10}{'Ratio':>8}")
    for name in full:
        print(f"{name:<42}{tenth[name]:>10,.0f}{full[name]:>10,.0f}{full[name] / tenth[name]:>8.1f}")
