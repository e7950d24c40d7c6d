"""Options and output helpers that the commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from otel_gate.settings import Settings, load_settings


class Format(StrEnum):
    text = "text"
    json = "json"


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


ConfigOption = Annotated[Path | None, option("FILE", "Settings file. [default: ./otel-gate.toml]")]
FormatOption = Annotated[Format, typer.Option(help="Output format.")]
QueueOption = Annotated[
    str | None, option("PATH|URL", "SQLite file or postgresql:// URL. [default: in your state folder]")
]
ServiceOption = Annotated[list[str] | None, option("NAME", "Only this service; repeat it for more. [default: all]")]
BudgetOption = Annotated[float | None, option("SHARE", "Most judge cost per unit of production cost. [default: 0.25]")]
JudgePriceOption = Annotated[float | None, option("USD", "What one judge call costs.")]
JudgeModelOption = Annotated[str | None, option("MODEL", "Price the judge as this. [default: judge, or the agent's]")]
TlsCertOption = Annotated[str | None, option("FILE", "Serve TLS with this PEM certificate chain.")]
TlsKeyOption = Annotated[str | None, option("FILE", "The certificate's private key.")]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def settings_from(config: Path | None, **flags: Any) -> Settings:
    """A flag that was not given leaves the file's or the environment's value."""
    return load_settings(config, **{name: value for name, value in flags.items() if value is not None})


def printable(text: str) -> str:
    """Escape the characters with which span text could drive a terminal. Tabs and line feeds stay."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n")
