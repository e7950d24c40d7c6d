"""Bringing a database to the current format. Formats 1 and 2 had other tables, which older/ reads."""

import re
import secrets
from collections.abc import Mapping
from importlib.resources import files

from otel_gate.store.database import Transaction

_FILES = {3: "schema.sql"}  # by the format that they lead to. Never edit one that has been released.
MIGRATIONS = {number: (files(__package__) / name).read_text(encoding="utf-8") for number, name in _FILES.items()}
FORMAT = max(MIGRATIONS)


def migrate(tx: Transaction, version: int, types: Mapping[str, str]) -> None:
    """`types` fills in the few words that the engines spell differently."""
    for script in (script for number, script in MIGRATIONS.items() if number > version):
        for statement in filter(str.strip, re.sub("--.*", "", script).format_map(types).split(";")):
            tx.run(statement)
    if version < min(MIGRATIONS):
        tx.run("INSERT INTO queue (id, format) VALUES (:id, 0)", id=secrets.token_hex(8))
    tx.run("UPDATE queue SET format = :format", format=FORMAT)


def too_new(version: int) -> str:
    return f"has format version {version}, newer than this release reads; upgrade otel-gate"
