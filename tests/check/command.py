import subprocess
import sys


def check(*arguments, **options):
    command = [sys.executable, "-m", "otel_gate", "check", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **({"input": ""} | options))
