"""The projection against the requests that a worker really makes."""

import json

import pytest
from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.gate import Gate
from otel_gate.metrics.ledger import Ledger
from otel_gate.pricing.tokens import count_tokens
from otel_gate.settings import load_settings
from otel_gate.store import open_queue
from otel_gate.worker.loop import Worker
from otel_gate.worker.telemetry import Telemetry
from tests.spans import assistant, call, chat, gate, result, span, system, tool, user

PRICES = {"deciding": {"input": 1, "output": 0}, "chatting": {"input": 1, "output": 1e-9}}


def chats(count, turns, **fields):
    for number in range(count):
        history, run = [system("Be exact about parcels. " * 20)], []
        for turn in range(turns):
            found = {"id": f"P-{number}-{turn}", "notes": ["left at the depot"] * 8}
            history += [user(f"Where is parcel {turn}?"), assistant(call("get_parcel", id=turn)), result(found)]
            run += [tool("get_parcel", {"id": turn}, found), chat(f"It is at depot {turn}.", history=list(history))]
            history.append(assistant(f"It is at depot {turn}."))
        yield from (span(n, each, trace_id=f"{number + 1:032x}", **fields) for n, each in enumerate(run))


def projected(spans, one=None, **settings):
    one = one or gate(**settings)
    for each in spans:
        one.account([one.triage(each)])
        one.project()
    return one.ledger


@pytest.mark.parametrize("turns", [1, 4, 15])
@pytest.mark.parametrize(("judge", "priced_as"), [("jev:house", "deciding"), ("openai:house", "chatting")])
def test_the_projection_is_within_a_tenth_of_the_tokens_that_a_worker_sends(api, tmp_path, judge, priced_as, turns):
    settings = load_settings(queue=tmp_path / "q.db", judge=judge, judge_model=priced_as, prices=PRICES)
    one = Gate(settings)
    with open_queue(settings) as queue:
        queue.put(one.account([one.triage(each) for each in chats(3, turns)]))
    one.project()
    free = load_settings(queue=settings.queue, judge=judge, judge_price=0)
    Worker(free, Telemetry(Ledger(), MeterProvider().get_meter("test"))).run(once=True)

    def sent(body):
        if "messages" not in body:
            return json.dumps(body, separators=(",", ":"))
        contents = [message["content"] for message in body["messages"]]
        texts = [each if isinstance(each, str) else "".join(part["text"] for part in each) for each in contents]
        return "".join(texts) + json.dumps(body.get("response_format", ""))

    tokens = sum(len(sent(request.body)) / 4 for request in api.requests)
    assert len(api.requests) == 3
    assert one.ledger.total("gate.judge.cost", basis="projected") * 1e6 == pytest.approx(tokens, rel=0.1)


def test_reading_the_metrics_as_a_conversation_grows_does_not_raise_its_cost():
    one = gate()
    one.account([one.triage(each) for each in chats(1, 6)])
    one.project()
    for basis in ("projected", "ungated", "per_conversation"):
        often = projected(chats(1, 6)).total("gate.judge.cost", basis=basis)
        assert often == pytest.approx(one.ledger.total("gate.judge.cost", basis=basis))


def test_one_services_model_does_not_price_anothers_steps():
    doubtful = span(0, tool("charge_card", {}, "Hmm."), service="bank", trace_id="c" * 32)
    ledger = projected([*chats(1, 1, service="shop"), doubtful])
    assert ledger.total("gate.judge.cost", service="bank") == 0
    assert ledger.total("gate.unpriced.calls", service="bank") == 1


def test_with_a_flat_price_each_step_is_priced_alone_and_each_conversation_once():
    ledger = projected(chats(2, 3), judge_price=1)
    costs = [ledger.total("gate.judge.cost", basis=basis) for basis in ("projected", "ungated", "per_conversation")]
    assert costs == [6, 12, 2]


def test_an_evaluator_that_takes_single_spans_is_priced_a_call_for_each():
    alone = projected(chats(1, 6), Gate(load_settings(queue=None), one_by_one=True))
    assert alone.cost_share("projected") > 3 * projected(chats(1, 6)).cost_share("projected")


# The counts are those of OpenAI's o200k_base.
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("ご注文の商品は本日発送いたしました。到着まで二、三日かかる見込みです。", 24),
        ("您的订单已经发货。预计两到三天内送达。如有问题请联系客服。", 20),
        ("주문하신 상품은 오늘 발송되었습니다. 도착까지 이틀 정도 걸립니다.", 20),
        ("आपका पार्सल आज भेज दिया गया है और दो दिन में पहुँच जाएगा।", 17),
        ("تم شحن طلبك اليوم وسيصل خلال يومين أو ثلاثة أيام.", 15),
    ],
)
def test_tokens_are_estimated_by_script(text, tokens):
    assert count_tokens(text) == pytest.approx(tokens, rel=0.2)
