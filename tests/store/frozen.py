"""Loading frozen queues, and reading a queue through the commands. The released commits run this too."""

import io
import json
import sqlite3
import sys
from contextlib import closing, redirect_stdout
from functools import cache
from unittest.mock import patch

import typer

from otel_gate import cli

SERVICES = ("shop", "银行")
WINDOWS = (1, 2, 3, 5, 7, 9, 12, 15, 20, 30, 3600, 86400)  # seconds


def load_sqlite(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA synchronous = OFF; {script}\nPRAGMA journal_mode = WAL")
    return path


def load_redis(client, commands):
    for command in commands:
        client.execute_command(*command)


def dump_redis(client):
    def command(key):
        match client.type(key):
            case b"string":
                return [b"SET", key, client.get(key)]
            case b"set":
                return [b"SADD", key, *sorted(client.smembers(key))]
            case b"hash":
                return [b"HSET", key, *(word for pair in sorted(client.hgetall(key).items()) for word in pair)]
        members = client.zrange(key, 0, -1, withscores=True)
        return [b"ZADD", key, *(word for member, score in members for word in (repr(score).encode(), member))]

    return [[word.decode() for word in command(key)] for key in sorted(client.keys())]


@cache
def _command():
    with patch.object(typer.Typer, "__call__", autospec=True) as called, patch.object(cli, "logging"):
        cli.main()
    return typer.main.get_command(called.call_args.args[0])


def printed(*arguments):
    """What a command prints. It runs in this process, which is much quicker than starting another."""
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)):
        _command().main(list(map(str, arguments)), standalone_mode=False)
        return sys.stdout.buffer.getvalue().decode()


def read_commands(format):
    commands = ["queue list", "queue stats"]
    if format == 2:
        commands += ["queue list --bad", "queue stats --version 1.1", *(f"queue stats --service {s}" for s in SERVICES)]
    read = {command: json.loads(printed(*command.split(), "--format", "json")) for command in commands}
    for step in read["queue list"] + read.get("queue list --bad", []):
        command = f"queue show {step['trace_id']} {step['span_id']}"
        read[command] = json.loads(printed(*command.split(), "--format", "json"))
    for command in ("export", "export --only labelled", "export --for langfuse") * (format == 2):
        read[command] = list(map(json.loads, printed(*command.split()).splitlines()))
    return read
