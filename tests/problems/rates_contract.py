"""The failure rate and the releases, from spans to `queue stats`, on either store."""

import json
import time

import pytest

from otel_gate.gate import Gate
from otel_gate.model.conversation import Label
from otel_gate.problems import listing
from otel_gate.ranking.stats import read_stats
from otel_gate.store import findings, open_queue, problems
from otel_gate.store.labels import set_labels
from otel_gate.store.search import EVERYTHING, Filter
from otel_gate.store.totals import DAY
from tests.problems.shop import Shop
from tests.spans import chat, span, tool
from tests.store.contract import Clock
from tests.store.helpers import run

SOUND_TOOL = tool("get_order", {"id": "A-1"}, {"id": "A-1", "paid": True})
CUT_OFF = chat("Your order is on its", finish="length")


def stats(shop, wanted=EVERYTHING):
    return read_stats(shop.queue, shop.settings(), wanted=wanted)


def counts(shop, wanted=EVERYTHING):
    rate = stats(shop, wanted).failure_rate
    return rate.found, rate.conversations


def changes(shop, wanted=EVERYTHING):
    return [(each.version, each.change) for each in stats(shop, wanted).releases]


def send(shop, number, attributes, trace, version="1.0", gate=None, **fields):
    """In a batch of its own and, unless a `gate` is given, through another process."""
    gate, at = gate or Gate(shop.settings()), int((time.time() - 3600 + number) * 1e9)
    own = {"trace_id": f"{trace:032x}", "service": "shop", "version": version, "start": at, "end": at + 5}
    shop.queue.put(gate.account(filter(None, [gate.triage(span(number, attributes, **own | fields))])))


def set_state(shop, title, state):
    listing.set_state(shop.queue, shop.problems()[title].problem.id, state)


class RatesContract:
    @pytest.fixture
    def store(self, api, location):
        made = Shop(api, location)
        with made.queue:
            yield made

    def test_an_ignored_problem_counts_in_no_rate_even_where_its_conversations_have_gone(self, store, monkeypatch):
        clock = Clock(monkeypatch)
        store.serve(*[None] * 30)
        store.serve(*["refund"] * 12, "date", *[None] * 17, version="1.1")
        store.work()
        assert (counts(store), changes(store)[-1]) == ((13, 60), ("1.1", "worse"))
        ids = {title: row.problem.id for title, row in store.problems().items()}
        clock.run_to(30, store.queue)
        assert not list(store.queue.conversations())
        listing.set_state(store.queue, ids["Promises refunds"], "ignored")
        assert (counts(store), changes(store)[-1]) == ((1, 60), ("1.1", "unclear"))
        store.queue.write(lambda tx: problems.merge(tx, ids["Invents delivery dates"], ids["Promises refunds"]))
        assert counts(store) == (0, 60)
        listing.set_state(store.queue, ids["Promises refunds"], "fixed")
        assert counts(store) == (13, 60)

    def test_a_rules_ignored_problem_is_left_out_before_any_worker_has_seen_the_step(self, store):
        send(store, 1, CUT_OFF, trace=1)
        store.work(judge=None)
        set_state(store, "Its output is cut off", "ignored")
        send(store, 2, CUT_OFF, trace=2)
        assert counts(store) == (0, 2)
        store.work(judge=None)
        assert store.queue.read(lambda tx: findings.ignored_bad_steps(tx, tx.now - 3600)) == {"shop": 2}
        set_state(store, "Its output is cut off", "open")
        assert counts(store) == (2, 2)
        assert store.queue.read(lambda tx: findings.ignored_bad_steps(tx, tx.now - 3600)) == {}

    def test_a_tools_errors_count_only_once_a_label_names_one_and_then_count_once(self, store):
        for number in range(4):
            send(store, number, tool("get_order", {"id": number}, {"error": "timed out"}), trace=1)
        [stored] = store.queue.conversations()
        assert ({step.verdict for step in stored.steps}, counts(store)) == ({"BAD"}, (0, 1))
        set_labels(store.queue, {stored.key: {step.id: Label("fail", 1.0) for step in stored.steps}})
        assert counts(store) == (1, 1)
        set_labels(store.queue, {stored.key: {step.id: None for step in stored.steps}})
        assert counts(store) == (0, 1)

    def test_conversations_that_are_never_stored_count_once_each(self, store):
        session = {"session.id": "one"}
        for number, trace in enumerate([1, 1, 2]):
            send(store, number, SOUND_TOOL | session, trace)
            send(store, number, SOUND_TOOL | session, trace)  # a resend
        gate = Gate(store.settings())
        send(store, 5, SOUND_TOOL, trace=3, gate=gate)
        assert (counts(store), list(store.queue.conversations())) == ((0, 2), [])
        send(store, 6, session, trace=3, gate=gate, parent_id="")  # its root names the session
        assert (counts(store), stats(store).failure_rate.estimate) == ((0, 1), 0)

    def test_a_fault_belongs_to_the_release_that_made_it(self, store):
        send(store, 1, CUT_OFF | {"session.id": "one"}, trace=1, version="old")
        send(store, 2, SOUND_TOOL | {"session.id": "one"}, trace=2, version="new")
        assert [counts(store, Filter(version=each)) for each in ("old", "new", None)] == [(1, 1), (0, 1), (1, 1)]

    def test_releases_of_one_day_go_by_their_first_step_under_any_filter(self, store):
        store._now = (time.time() // DAY - 2) * DAY
        store.serve(*[None] * 30, version="zebra")
        store.serve(*["refund", None] * 15, version="aardvark")
        store._now += DAY
        store.serve(*["refund", None] * 15, version="aardvark")
        store.work()
        assert changes(store) == [("zebra", None), ("aardvark", "worse")]
        assert changes(store, Filter(since=store._now)) == [("aardvark", "worse")]
        assert changes(store, Filter(version="aardvark")) == [("aardvark", "worse")]
        printed = json.loads(run("queue", "stats", "--queue", store.location, "--format", "json").stdout)
        assert [(r["service"], r["change"]) for r in printed["releases"]] == [("shop", None), ("shop", "worse")]
        assert [printed["failure_rate"][name] for name in ("low", "estimate", "high")] == pytest.approx([1 / 3] * 3)

    @pytest.mark.parametrize(
        "other", [{"judge": "openai:agent"}, {"criteria": {"language": "Answer in the user's language."}}]
    )
    def test_another_judge_or_other_questions_make_releases_not_comparable(self, store, other):
        store.serve(*["refund", None] * 10)
        store.work()
        store.serve(*[None] * 20, version="1.1")
        store.work(**other)
        assert changes(store) == [("1.0", None), ("1.1", "not-comparable")]

    @pytest.mark.parametrize("unjudged", [{"version": "1.1"}, {"service": "bank"}])
    def test_a_sample_does_not_speak_for_traffic_that_it_was_not_drawn_from(self, store, unjudged):
        store.serve("refund", *[None] * 39)
        store.work()
        store.serve(*["refund"] * 10, **unjudged)
        rate = stats(store).failure_rate
        assert (rate.estimate, rate.low, rate.high, rate.unknown) == (None, 1 / 50, 11 / 50, 10)

    def test_a_tiny_sample_does_not_scale_a_problems_share_up(self, store):
        store.serve("refund")
        store.work()

        def draw(conversation):
            conversation.chance, conversation.drawn = 0.01, True

        store.queue.update([each.key for each in store.queue.conversations()], draw)
        store.serve(*[None] * 19)
        assert store.problems()["Promises refunds"].share == 1 / 20

    def test_an_import_brings_the_rate_and_what_is_judged_later_counts_once(self, store, api, tmp_path):
        source = Shop(api, str(tmp_path / "source.db"))
        source.serve("refund", None, None)
        source.work()
        source.serve("date", None, version="0.9")
        source.queue.close()
        for _ in range(2):
            assert run("queue", "import", source.location, "--queue", store.location).returncode == 0
        with open_queue(source.settings()) as source.queue:
            assert (stats(store).failure_rate, changes(store)) == (stats(source).failure_rate, changes(source))
        store.work()
        assert (counts(store), stats(store).failure_rate.estimate) == ((2, 5), 0.4)
