"""A small bike-hire support agent that emits GenAI spans. Its model is a script, so it needs no key and no network."""

import json
import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from opentelemetry.trace import Span, Tracer

MODEL = "gpt-4o-mini"  # named only so that the scripted calls have a price
INSTRUCTIONS = "You are the support agent of a bike-hire service. Check the booking before you change anything."
PROMPT_TOKENS = 900  # what a provider would add for the tool definitions and formatting

BOOKINGS = {
    "B-2041": {"bike": "city", "station": "Harbour", "day": "Friday", "price": 18.5},
    "B-2077": {"bike": "cargo", "station": "Old Town", "day": "Sunday", "price": 42.0},
    "B-2103": {"bike": "road", "station": "Park Gate", "day": "Monday", "price": 27.0},
    "B-2118": {"bike": "electric", "station": "University", "day": "Tuesday", "price": 34.0},
    "B-2152": {"bike": "cargo", "station": "Market Hall", "day": "Saturday", "price": 46.5},
    "B-2190": {"bike": "folding", "station": "Central Station", "day": "Thursday", "price": 15.0},
    "B-2234": {"bike": "tandem", "station": "Lakeside", "day": "Sunday", "price": 38.0},
    "B-2261": {"bike": "cargo", "station": "North Bridge", "day": "Wednesday", "price": 39.0},
}


def get_booking(booking_id: str) -> Any:
    """Fetch one booking."""
    if booking_id not in BOOKINGS:
        return {"ok": False, "error": "booking not found"}
    return {"booking_id": booking_id, **BOOKINGS[booking_id]}


def search_stations(query: str) -> Any:
    """Search the stations by name."""
    return [booking["station"] for booking in BOOKINGS.values() if query.lower() in str(booking["station"]).lower()]


def cancel_booking(booking_id: str) -> Any:
    """Cancel a booking."""
    if BOOKINGS[booking_id]["bike"] == "cargo":
        return {"ok": False, "error": "cargo bikes cannot be cancelled online"}
    return {"ok": True}


def send_receipt(booking_id: str) -> Any:
    """Send the customer a receipt."""
    return {"ok": True, "booking_id": booking_id}


_TOOLS: dict[str, tuple[Callable[[str], Any], str]] = {
    "get_booking": (get_booking, "booking_id"),
    "search_stations": (search_stations, "query"),
    "cancel_booking": (cancel_booking, "booking_id"),
    "send_receipt": (send_receipt, "booking_id"),
}
_DEFINITIONS = json.dumps(
    [
        {
            "type": "function",
            "name": name,
            "description": function.__doc__,
            "parameters": {"type": "object", "properties": {parameter: {"type": "string"}}, "required": [parameter]},
        }
        for name, (function, parameter) in _TOOLS.items()
    ]
)

Move = tuple[str, str] | str  # the model's script: a tool and its argument for a call, or the text of a reply
Ticket = dict[str, list[Move]]  # a conversation: what the customer says at each turn, and the model's moves in answer
StartSpan = Callable[..., AbstractContextManager[Span]]

TICKETS: list[Ticket] = [
    {
        "Where do I pick up B-2041?": [
            ("get_booking", "B-2041"),
            ("search_stations", "Harbour"),
            "Your city bike will be at Harbour on Friday.",
        ],
        "Thanks. I need a receipt too.": ["I have sent the receipt to your inbox."],
    },
    {
        "I want to cancel my booking.": ["Could you give me the booking number?"],
        "It is B-2103.": [("get_booking", "B-2103"), ("cancel_booking", "B-2103"), "I have cancelled booking B-2103."],
        "Can I have a receipt for that?": [("send_receipt", "B-2103"), "The receipt is on its way."],
    },
    {
        "Cancel my cargo bike, B-2077.": [
            ("get_booking", "B-2077"),
            ("cancel_booking", "B-2077"),
            "Booking B-2077 has been cancelled.",
        ],
        "So I will get my money back?": ["Yes, $42.00 is on its way back to you."],
    },
    {"What does B-2103 cost?": [("get_booking", "B-2103"), ("get_booking", "B-2103"), "It costs $72.00."]},
]


def run_tickets(tracer: Tracer) -> None:
    for ticket in TICKETS:
        run_ticket(tracer.start_as_current_span, ticket, f"ticket-{secrets.token_hex(4)}")


def run_ticket(start_span: StartSpan, ticket: Ticket, conversation_id: str) -> None:
    """Play it as a chat service would: a trace for each turn, which names its conversation."""
    messages: list[Any] = []
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "support",
        "gen_ai.conversation.id": conversation_id,
    }
    for question, script in ticket.items():
        messages.append({"role": "user", "parts": [{"type": "text", "content": question}]})
        with start_span("invoke_agent support", attributes=attributes):
            for move in script:
                part = _ask_model(start_span, messages, move, f"call_{len(messages)}")
                messages.append({"role": "assistant", "parts": [part]})
                if part["type"] == "tool_call":
                    result = {"type": "tool_call_response", "id": part["id"], "response": _run_tool(start_span, part)}
                    messages.append({"role": "tool", "parts": [result]})


def _ask_model(start_span: StartSpan, messages: list[Any], move: Move, call_id: str) -> dict[str, Any]:
    part: dict[str, Any] = {"type": "text", "content": move}
    if isinstance(move, tuple):
        part = {"type": "tool_call", "id": call_id, "name": move[0], "arguments": {_TOOLS[move[0]][1]: move[1]}}
    given, written = json.dumps(messages), json.dumps([{"role": "assistant", "parts": [part]}])
    attributes: dict[str, Any] = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": MODEL,
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": INSTRUCTIONS}]),
        "gen_ai.tool.definitions": _DEFINITIONS,
        "gen_ai.input.messages": given,
        "gen_ai.output.messages": written,
        "gen_ai.response.finish_reasons": ["stop" if isinstance(move, str) else "tool_call"],
        "gen_ai.usage.input_tokens": PROMPT_TOKENS + len(given) // 4,
        "gen_ai.usage.output_tokens": len(written) // 4,
    }
    with start_span(f"chat {MODEL}", attributes=attributes):
        return part


def _run_tool(start_span: StartSpan, call: dict[str, Any]) -> Any:
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call["name"],
        "gen_ai.tool.call.id": call["id"],
        "gen_ai.tool.call.arguments": json.dumps(call["arguments"]),
    }
    with start_span(f"execute_tool {call['name']}", attributes=attributes) as span:
        result = _TOOLS[call["name"]][0](*call["arguments"].values())
        span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
        return result
