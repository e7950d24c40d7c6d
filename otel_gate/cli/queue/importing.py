"""`otel-gate queue import`."""

import json
import sys
from collections import Counter
from typing import Annotated

import typer

from otel_gate.cli.common import ConfigOption, Format, FormatOption, QueueOption, printable, settings_from
from otel_gate.model.errors import GateError
from otel_gate.store import open_queue


def import_queue(
    source: Annotated[str, typer.Argument(help="A redis:// or postgresql:// URL, an SQLite file, or default.")],
    queue: QueueOption = None,
    format: FormatOption = Format.text,
    config: ConfigOption = None,
) -> None:
    """Copy all of another queue into this one. The source is left alone, and a second run copies what has changed."""
    from rich.console import Console
    from rich.progress import track

    from otel_gate.store.importing import Import
    from otel_gate.store.older.sources import open_source

    settings, counts = settings_from(config, queue=queue), Counter(copied=0, unchanged=0, unreadable=0)
    with open_source(source) as opened, open_queue(settings) as target:
        if opened.id == target.read(lambda tx: tx.row("SELECT id FROM queue")[0]) or opened.name == target.name:
            raise GateError(f"{opened.name} is the target too; name another with --queue")
        print(printable(f"Copying {opened.name} to {target.name}. It is safe to interrupt this."), file=sys.stderr)
        progress = Console(stderr=True)
        for part in track(Import(opened).parts, "", console=progress, transient=True, disable=not progress.is_terminal):
            counts.update(target.write(part()))
    if format is Format.json:
        print(json.dumps(counts))
    else:
        unreadable = f" Damaged, or gone from the source meanwhile: {counts['unreadable']}." * bool(
            counts["unreadable"]
        )
        print(f"Conversations copied: {counts['copied']}. Copied before: {counts['unchanged']}.{unreadable}")
