"""Declaring facts that telemetry lacks."""

from collections.abc import Iterable
from typing import Any

from opentelemetry.trace import get_current_span

from otel_gate.model.values import as_text


def declare(
    *,
    claimed_tool: str | None = None,
    called_tools: Iterable[str] | None = None,
    args_hash: str | None = None,
    status: int | str | None = None,
    output: Any = None,
    cost: float | None = None,
) -> None:
    """Set `gate.*` facts on the current span, which makes it a step. An output that is not text is stored as JSON."""
    facts: dict[str, Any] = {
        "claimed_tool": claimed_tool,
        "called_tools": called_tools if isinstance(called_tools, str | None) else list(called_tools),
        "args_hash": args_hash,
        "status": status,
        "output": None if output is None else as_text(output),
        "cost": cost,
    }
    get_current_span().set_attributes({f"gate.{name}": value for name, value in facts.items() if value is not None})
