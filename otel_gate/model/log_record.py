"""A log record as every door hands it to the gate, and the content that it holds for a span."""

from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from otel_gate.model.span import Span

WAIT_SECONDS = 600  # for a record's span, a span's records, or the conversation that some feedback is about


class LogRecord(Struct, gc=False):
    """Its ids are as a Span's, and empty when it has none."""

    trace_id: str
    span_id: str
    name: str  # of the event
    attributes: Mapping[str, Any] = {}
    body: Any = None
    service: str = ""
    time: int = 0  # nanoseconds since the epoch


class ContentPart(Struct, frozen=True, gc=False):
    """One message, or one attribute's worth of them."""

    kind: str  # the attribute's name, or one of the kinds in dialects/logs.py
    text: str  # as an attribute would hold it
    time: int = 0
    id: str = ""  # the same in a resend; empty where nothing is resent


class AwaitedSpan(Struct, frozen=True, gc=False):
    """A step that closed with no content, and what its run had done by then."""

    span: Span
    billed: bool = False
    ran: tuple[str, ...] = ()
    used_tools: bool = False
    last_failed: bool = False
    check_failed: bool = False


class WaitingRow(Struct, frozen=True, gc=False):
    """A ContentPart or an AwaitedSpan, as the store keeps it until the other has come."""

    step: str  # its id
    part: str  # the ContentPart's id; empty for the span
    service: str
    text: str  # masked JSON


def event_name(given: Any, attributes: Mapping[str, Any]) -> str:
    """The field is newer than the attribute, which Java and JavaScript still use."""
    name = given or attributes.get("event.name")
    return name if isinstance(name, str) else ""


def is_genai(name: str, body: Any) -> bool:
    return name.startswith("gen_ai.") or (bool(name) and is_agentcore(body))


def is_agentcore(body: Any) -> bool:
    """AgentCore names its records after the span's scope, so only their shape tells."""
    match body:
        case {"input": {"messages": _}} | {"output": {"messages": _}}:
            return True
    return False
