"""Triage AI agent spans with deterministic rules and send only the uncertain ones to an LLM judge."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from otel_gate.model.decision import Verdict
    from otel_gate.model.errors import GateError, SettingsError
    from otel_gate.model.step import Step
    from otel_gate.processor.autoinstall import install
    from otel_gate.processor.facts import declare
    from otel_gate.processor.feedback import feedback
    from otel_gate.processor.span_processor import GateSpanProcessor

__all__ = ["GateError", "GateSpanProcessor", "SettingsError", "Step", "Verdict", "declare", "feedback", "install"]

_MODULES = {
    "GateError": "model.errors",
    "GateSpanProcessor": "processor.span_processor",
    "SettingsError": "model.errors",
    "Step": "model.step",
    "Verdict": "model.decision",
    "declare": "processor.facts",
    "feedback": "processor.feedback",
    "install": "processor.autoinstall",
}


def __getattr__(name: str) -> Any:
    """Load each name on first use, so that the command line does not import the SDK."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(f"otel_gate.{_MODULES[name]}"), name)
    return value
