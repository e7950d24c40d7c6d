"""What a judge's requests cost, and the running total of one call."""

import time
from collections.abc import Mapping

from otel_gate.judge.answers import Receipt
from otel_gate.judge.backends.base import Backend, Request, Response
from otel_gate.model.usage import Usage
from otel_gate.pricing.prices import Prices
from otel_gate.settings import Price


class Tariff:
    """By the token where the model's rates are known, else `flat` a request."""

    def __init__(self, backend: Backend, prices: Mapping[str, Price], flat: float | None) -> None:
        self._provider = backend.billed_by or backend.name
        self._model = backend.model
        self._prices = Prices(prices)
        self._flat = flat

    def most(self, limit: Usage | None) -> float | None:
        """The most that one request can cost. Writing to a prompt cache can be dearer than plain input."""
        if limit is None:
            return self._flat
        costs = [
            self._by_token(Usage(input=limit.input, output=limit.output, cache_write=written))
            for written in (0, limit.input)
        ]
        return max((cost for cost in costs if cost is not None), default=self._flat)

    def charge(self, limit: Usage | None, used: Usage | None) -> float | None:
        if limit is None or used is None:
            return self.most(limit)
        cost = self._by_token(used)
        return self._flat if cost is None else cost

    def _by_token(self, usage: Usage) -> float | None:
        return self._prices.cost(usage, self._model, self._provider, at=time.time())


class Tab:
    """The attempts of one call, added up."""

    def __init__(self, backend: Backend, tariff: Tariff) -> None:
        self._backend = backend
        self._tariff = tariff
        self._started = time.perf_counter()
        self._responses: list[Response] = []
        self._billed: list[tuple[Usage | None, Usage | None]] = []  # each request's limit, and what it used
        self._requests = 0
        self._working = 0.0
        self.outages = 0
        self.format_failures = 0

    def answered(self, request: Request, response: Response, seconds: float) -> None:
        self._responses.append(response)
        self._requests += 1
        self._billed.append((request.limit, response.usage))
        self._working += min(seconds, response.working_seconds or seconds)

    def failed(self, request: Request, billed: bool) -> None:
        self._requests += 1
        if billed:
            self._billed.append((request.limit, None))

    def receipt(self) -> Receipt:
        elapsed = time.perf_counter() - self._started  # first, as the first price takes a while to load
        costs = [self._tariff.charge(limit, used) for limit, used in self._billed]
        counted = [response.usage for response in self._responses if response.usage]
        return Receipt(
            backend=self._backend.name,
            model=(self._responses and self._responses[-1].model) or self._backend.model,
            input_tokens=sum(usage.input for usage in counted) if counted else None,
            output_tokens=sum(usage.output for usage in counted) if counted else None,
            cost=None if None in costs else sum((cost or 0.0 for cost in costs), 0.0),
            retries=self._requests - 1,
            format_failures=self.format_failures,
            waiting_seconds=max(0.0, elapsed - self._working),
            working_seconds=self._working,
        )
