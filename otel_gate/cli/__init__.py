"""The `otel-gate` command. Each command imports what it needs when it runs, so that `--help` stays quick."""

import importlib
import logging
import sys

import typer

from otel_gate.cli.common import printable
from otel_gate.errors import GateError


def main() -> None:
    app = typer.Typer(
        help="Triage AI agent spans and send only the uncertain ones to an LLM judge.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    app.callback()(lambda: None)
    for name in ("demo", "check", "serve", "work", "queue", "judge"):
        try:
            module = importlib.import_module(f"otel_gate.cli.{name}")
        except ModuleNotFoundError:
            continue
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    logging.basicConfig(format="otel-gate: %(message)s")
    logging.getLogger("otel_gate").setLevel(logging.INFO)
    try:
        app(prog_name="otel-gate")
    except GateError as error:
        print(f"otel-gate: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
