"""`otel-gate check` beside ghostspan on traces, and beside a `json.loads` loop on flat records.

usage: python -m tests.bench.check [TRACES.jsonl.gz]    OTLP/JSON lines; by default the captured test runs
"""

import gzip
import json
import re
import sys
import tempfile
from pathlib import Path

from tests.bench.commands import BIN, measured

DATA = Path(__file__).parents[1] / "data"
LOOP = "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)"
IDS = re.compile(r'((?:"(?:traceId|spanId|parentSpanId)": ?"|chatcmpl-))[0-9a-f]{4}')


def lines_of(paths):
    for path in paths:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as lines:
            yield from lines


def traces(folder, paths, copies):
    path = folder / "traces.jsonl"
    with path.open("w") as out:
        for copy in range(copies):
            out.writelines(IDS.sub(rf"\g<1>{copy + 1:04x}", line) for line in lines_of(paths))
    ours = [BIN / "otel-gate", "check", path]
    peer = [BIN / "ghostspan", path, "--no-file", "--quiet"]
    row(f"{path.stat().st_size / 1e6:.0f} MB of traces", "ghostspan", *measured(ours, peer))


def records(folder, count):
    sample = [json.loads(line) for line in lines_of([DATA / "flat" / "structured.jsonl"])]
    path = folder / "flat.jsonl"
    with path.open("w") as out:
        for number in range(count):
            record = sample[number % len(sample)]
            fresh = {"span_id": f"s{number}", "args_hash": f"{record['args_hash']}{number // len(sample)}"}
            print(json.dumps(record | fresh), file=out)
    ours = [BIN / "otel-gate", "check", path, "--judge-price", "0.001", "--prod-cost", "10000"]
    row(f"{count:,} flat records", "json.loads", *measured(ours, [sys.executable, "-c", LOOP, path]))


def row(name, peer_name, ours, peer):
    print(f"| {name} | {ours[0]:.2f} s, {ours[1]:.0f} MB | {peer_name} {peer[0]:.2f} s, {peer[1]:.0f} MB |", end=" ")
    print(f"{ours[0] / peer[0]:.2f} |", flush=True)


if __name__ == "__main__":
    given = [Path(name) for name in sys.argv[1:]]
    print("| Input | check | Peer | Ratio of CPU time |\n|-|-|-|-|")
    with tempfile.TemporaryDirectory() as scratch:
        for times in (1, 10) if given else (10, 100):
            traces(Path(scratch), given or sorted(DATA.glob("frameworks/*/*.jsonl")), times)
        for total in (100_000, 1_000_000):
            records(Path(scratch), total)
