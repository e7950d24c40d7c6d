"""A chat host that sells a flex tier, and keeps its own bill."""

import threading

from tests.judge.fakes import INPUT_TOKENS, OUTPUT_TOKENS, Body, Failure, Pick, chat_reply

PRICES = {"house": {"input": 100, "output": 400}}
STANDARD = (INPUT_TOKENS * 100 + OUTPUT_TOKENS * 400) / 1e6  # USD a request
BUSY = Failure(429, {"error": {"message": "Resource Unavailable", "code": "resource_unavailable"}})
VERTEX_HEADER = "x-vertex-ai-llm-shared-request-type"


def tier_of(request):
    return "flex" if "flex" in (request.body.get("service_tier"), request.headers.get(VERTEX_HEADER)) else "standard"


def tiers(api):
    return [tier_of(request) for request in api.requests]


class FlexHost:
    """A flex request takes the next of `script`: a failure, or the tier that serves it."""

    def __init__(self, *script):
        self.script, self.bills = list(script), []
        self.has_capacity = threading.Event()  # flex requests wait for it
        self.has_capacity.set()

    def __call__(self, request):
        served = "default"
        if tier_of(request) == "flex":
            self.has_capacity.wait()
            served = self.script.pop(0) if self.script else "flex"
        if not isinstance(served, str):
            return served
        self.bills.append(STANDARD / 2 if served == "flex" else STANDARD)
        reply = chat_reply(request.body, Pick())
        if "/endpoints/openapi" in request.path:
            traffic = "ON_DEMAND_FLEX" if served == "flex" else "ON_DEMAND"
            reply["usage"]["extra_properties"] = {"google": {"traffic_type": traffic}}
            return Body(reply)
        return Body(reply | {"service_tier": served})
