"""Timing whole commands."""

import compileall
import os
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent

# An installed wheel comes compiled; a checkout may not be.
compileall.compile_dir(Path(__file__).parents[2] / "otel_gate", quiet=1)


def measured(*commands, rounds=3):
    """Each command's least CPU seconds and its peak memory in MB, taking turns so that they share any noise."""
    runs = [[_once(command) for command in commands] for _ in range(rounds)]
    return [min(results) for results in zip(*runs, strict=True)]


def _once(command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1):
        raise SystemExit(f"{command[0]} exited with {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
