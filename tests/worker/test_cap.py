"""The cap holds against the bill that each kind of host would really send, on either tier."""

import random
from typing import NamedTuple

import pytest

from otel_gate.model.conversation import ALARM_RISK
from otel_gate.model.errors import GateError
from tests.judge.fakes import Body, Failure, Pick, chat_reply, prompt_of
from tests.judge.flex_host import BUSY, tier_of
from tests.store.helpers import batch, job, states

INPUT, OUTPUT = 100e-6, 400e-6  # USD a token
PRICES = {"house": {"input": INPUT * 1e6, "output": OUTPUT * 1e6, "cache_write": INPUT * 1.25e6}}


class Host(NamedTuple):
    judge: str
    thinks: int = 0  # tokens, at most
    reports: str = "within"  # where its usage shows them
    obeys_cap: bool = True
    cap_is_a_400: bool = False
    priority_by_default: bool = False
    writes_cache: bool = False
    markup: float = 1  # over the list price, which its reply then states
    fails: tuple[int, ...] = ()  # one request in five
    flex: tuple[str, ...] = ("flex", "flex", "default", "busy")  # what may become of a request for that tier


HOSTS = {
    "plain": Host("nvidia:house"),
    "thinks within the cap": Host("nvidia:house", thinks=5000),
    "thinks beside the cap": Host("nvidia:house", thinks=200_000, reports="beside", obeys_cap=False),
    "thinks in the total alone": Host("gemini:house", thinks=3000, reports="total"),
    "400 at the output limit": Host("openai:house", thinks=5000, cap_is_a_400=True),
    "priority and cache writes": Host("openai:house", priority_by_default=True, writes_cache=True),
    "dearer than listed": Host("openrouter:openai/house", markup=100),
    "free 502": Host("openai:house", fails=(500, 502)),
    "billed 504": Host("openai:house", fails=(504,)),
    "flex is always busy": Host("openai:house", flex=("busy",)),
    "flex is served as standard": Host("azure:house", flex=("default",)),
    "flex is not sold": Host("azure:house", flex=("rejected",)),
    "flex times out": Host("openai:house", flex=("timeout",)),
}
NO_FLEX = Failure(400, {"error": {"message": "Invalid service_tier argument"}})


class Biller:
    """Answers as `host` would, and keeps its own account."""

    def __init__(self, host, seed):
        self.host, self.random, self.bills = host, random.Random(seed), []

    def __call__(self, request):
        host, body = self.host, request.body
        served = self.random.choice(host.flex) if tier_of(request) == "flex" else "default"
        if served in ("busy", "rejected"):
            return BUSY if served == "busy" else NO_FLEX
        status = self.random.choice(host.fails) if host.fails and self.random.random() < 0.2 else None
        status = 504 if served == "timeout" else status
        if status and status != 504:
            return Failure(status, headers={"Retry-After": "0"})
        cap = body.get("max_tokens") or body["max_completion_tokens"]
        read, answer = len(prompt_of(body)) // self.random.choice([2, 4]), self.random.choice([8, 8, 120, 240])
        thought = self.random.randint(0, host.thinks) if host.obeys_cap else host.thinks
        if is_cut := host.obeys_cap and thought + answer > cap:
            thought, answer = cap, 0
        cached = read if host.writes_cache and "prompt_cache_options" not in body else 0
        usd = ((read + cached / 4) * INPUT + (thought + answer) * OUTPUT) * host.markup
        usd /= 1 if served == "default" else 2
        self.bills.append(usd * (2 if host.priority_by_default and "service_tier" not in body else 1))
        if status:
            return Failure(status, headers={"Retry-After": "0"})
        if is_cut and host.cap_is_a_400:
            return Failure(400, {"error": {"message": "max_tokens or model output limit was reached"}})
        reply = chat_reply(body, Pick(yes=0.9 if answer == 8 else 0.1)) | {"service_tier": served}
        if is_cut:
            reply["choices"] = [{"message": {"content": ""}, "finish_reason": "length"}]
        reply["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": answer + thought * (host.reports == "within"),
            "total_tokens": read + thought + answer,
            "prompt_tokens_details": {"cache_write_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": thought * (host.reports != "total")},
            "cost": usd if host.markup != 1 else None,
        }
        return Body(reply)


@pytest.mark.parametrize(("seed", "concurrency", "tier"), [(0, 1, "auto"), (1, 8, "auto"), (2, 8, "standard")])
@pytest.mark.parametrize("kind", HOSTS)
def test_the_bill_stays_under_the_cap_but_for_a_first_call_that_breaks_its_limit(
    api, queue, work, kind, seed, concurrency, tier
):
    host, chance = HOSTS[kind], random.Random(f"{kind} {seed}")
    api.decide = biller = Biller(host, seed)
    texts = ["word " * chance.randint(400, 3000) for _ in range(60)]
    risks = [chance.random() * ALARM_RISK for _ in texts]  # an alarm would never try flex
    queue.put(batch([job(n, risks[n], within=n // 2 * 2, text=f"{n} {text}") for n, text in enumerate(texts)]))
    breaks_its_limit = not host.obeys_cap or host.markup > 1
    cap = chance.uniform(4, 9) * (50 if breaks_its_limit else 1)
    try:
        work(
            judge=host.judge,
            judge_price=None,
            prices=PRICES,
            budget=cap / 1000,
            concurrency=concurrency,
            judge_tier=tier,
        )
    except GateError:
        assert host.fails

    bill, booked = sum(biller.bills), queue.balance().spent
    assert bill <= cap + biller.bills[0] * breaks_its_limit
    assert bill <= booked + 1e-6
    is_booked_at_its_bound = host.cap_is_a_400 or 504 in host.fails or ("timeout" in host.flex and tier == "auto")
    assert booked == pytest.approx(bill) or is_booked_at_its_bound
    assert any(tier_of(each) == "flex" for each in api.requests) == (tier == "auto" and "nvidia" not in host.judge)
    assert 0 < states(queue)["done"] < 60  # the cap was what stopped it
