"""Storing steps in a full queue, beside the last release that had a key-value store. It needs the git history.

usage: python -m tests.bench.store [FILE...]      each file of traces is one more input
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.bench.captured import FRAMEWORKS
from tests.integration.programs import ROOT

RELEASE, ROUNDS = "ecf698f", 5
SPANS_A_BATCH = (2, 32, 512)
_FILL = "import sys; from tests.bench.full_queue import fill; fill(sys.argv[1], 1)"


def python(tree, *arguments):
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | {"PYTHONPATH": str(tree)}, capture_output=True, check=True).stdout


def microseconds(tree, full, size, files):
    shutil.copy(full, queue := full.with_name("queue.db"))
    return float(python(tree, Path(__file__).with_name("store_steps.py"), queue, size, *files))


def main(folder):
    (before := folder / "before").mkdir()
    subprocess.run(["tar", "-x"], cwd=before, input=subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT))
    queues = {before: folder / "before.db", ROOT: folder / "now.db"}
    for tree, queue in queues.items():
        python(tree, "-c", _FILL, queue)
    inputs = {"Chats of five turns": [], "Framework runs": sorted(FRAMEWORKS.glob("*/*.jsonl"))}
    print(f"| Input | Spans a commit | {RELEASE}, CPU µs a step | Now | Ratio |\n|-|-|-|-|-|")
    for name, files in (inputs | {name: [name] for name in sys.argv[1:]}).items():
        for size in SPANS_A_BATCH:
            rounds = [[microseconds(*each, size, files) for each in queues.items()] for _ in range(ROUNDS)]
            then, now = map(min, zip(*rounds, strict=True))
            print(f"| {name} | {size} | {then:.0f} | {now:.0f} | {now / then:.2f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
