"""What finding conversations must do on every back end."""

import random
import time

from msgspec.structs import replace

from otel_gate.model.conversation import Label
from otel_gate.store import catalog, search
from otel_gate.store.labels import set_labels
from otel_gate.store.search import Filter, tally, worst_first
from tests.store.helpers import batch, ending, home, job, lease_requests, result, step_id

NOON = 20_000 * 86400 + 43200
SERIOUS = {"fault": {"choice": "unsupported"}, "severity": {"level": 2, "legend": {"2": "serious"}}}


def at(record, seconds=NOON, version="1.0"):
    return replace(record, at=seconds, version=version)


def bad(number, **fields):
    return job(number, verdict="BAD", rule="error_result", state=None, tool="lookup", **fields)


def found(queue, limit=1000, **wanted):
    """Every page of the list."""
    numbers, after = [], None
    while True:
        page = worst_first(queue, Filter(**wanted), limit, after)
        numbers += [int(each.id.removeprefix("chat-")) for _, each in page.conversations]
        if (after := page.goes_on_after) is None:
            return numbers


def fill(queue):
    queue.put(
        batch(
            [
                at(job(1)),
                at(job(2, 0.01)),
                at(job(3, 0.9, text="Le colis est PERDU"), NOON - 86400, "0.9"),
                at(job(4)),
                at(bad(5)),
                at(bad(6), NOON - 600),
                at(bad(60, within=6), NOON - 600),
                at(job(7), NOON - 900),
            ]
        )
    )
    queue.lease("t", lease_requests([1, 4, 7]))
    results = {1: result("pass"), 4: result("needs-review"), 7: result("fail", answers=SERIOUS)}
    queue.settle([ending(number, result=each) for number, each in results.items()])


class SearchContract:
    def test_conversations_come_worst_first_and_can_be_filtered(self, queue):
        fill(queue)
        assert found(queue) == found(queue, limit=1) == [7, 6, 5, 4, 3, 2, 1]
        assert found(queue, outcome="fail") == [7, 6, 5]
        assert found(queue, version="0.9") == found(queue, until=NOON - 1000) == found(queue, text="perdu") == [3]
        assert found(queue, since=NOON - 700, until=NOON) == [6]
        assert found(queue, facets=(("rule", "error_result"), ("tool", "lookup"))) == [6, 5]
        assert found(queue, facets=(("kind", "unsupported"),)) == [7]
        assert found(queue, text="be exact") == found(queue.within(["other"])) == []

    def test_a_label_moves_a_conversation_and_its_counts(self, queue):
        fill(queue)
        before = tally(queue, Filter())
        assert (before["outcome", "fail"], before["fault", "error_result"], before["version", "0.9"]) == (3, 3, 1)
        set_labels(queue, {home(7): {step_id(7): Label("pass", time.time())}})
        after = tally(queue, Filter(version="1.0", since=NOON))
        assert (after["judged", "fail", "pass"], after["kind", "unsupported"], after["version", "0.9"]) == (1, 0, 0)
        assert (found(queue, outcome="fail"), found(queue, facets=(("label", "overrules"),))) == ([6, 5], [7])

    def test_a_purge_leaves_nothing_of_the_catalog(self, queue):
        fill(queue)
        queue.purge({each.key: [step.id for step in each.steps] for each in queue.conversations()})
        left = queue.read(lambda tx, _: (tx.counters(["facets/shop"]), tx.range([catalog.list_of("shop", ())], 9)))
        assert left == ([{}], [])

    def test_a_search_that_runs_out_of_time_goes_on_and_misses_nothing(self, queue, monkeypatch):
        monkeypatch.setattr(search, "SCAN_SECONDS", 0)
        pick = random.Random(1).choice
        jobs = [
            at(job(n, pick([0.1, 0.9]), text=f"needle {n % 7}", service=pick("ab")), NOON + pick([0, 0, 0, 60, 120]))
            for n in range(300)
        ]
        queue.put(batch(jobs))
        assert worst_first(queue, Filter(text="absent"), 10).goes_on_after
        assert sorted(found(queue, 4, text="needle 3")) == list(range(3, 300, 7))
