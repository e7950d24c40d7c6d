"""What finding conversations must do on both engines."""

import random
import time

import pytest
from msgspec.structs import replace

from otel_gate.model.conversation import Label
from otel_gate.store import search
from otel_gate.store.labels import set_labels
from otel_gate.store.scope import Scope
from otel_gate.store.search import Filter, worst_first
from tests.store.helpers import TRACE, batch, ending, home, job, lease_requests, result, step_id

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
            assert page.total == len(numbers)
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
        assert found(queue, rule="error_result", tool="lookup") == [6, 5]
        assert found(queue, kind="unsupported") == [7]
        assert found(queue, text="be exact") == found(queue.within(Scope(["other"]))) == []

    def test_a_label_moves_a_conversation_and_its_counts(self, queue):
        fill(queue)
        assert search.outcomes(queue, Filter())["fail"] == 3
        set_labels(queue, {home(7): {step_id(7): Label("pass", time.time())}})
        wanted = Filter(version="1.0", since=NOON - 3600)
        assert search.results_and_labels(queue, wanted) == {("fail", "pass"): 1}
        assert (found(queue, kind="unsupported"), search.outcomes(queue, wanted)["waiting"]) == ([], 1)
        assert (found(queue, outcome="fail"), found(queue, label="overrules")) == ([6, 5], [7])

    def test_a_search_has_a_true_total_and_the_same_pages_each_time(self, queue):
        pick = random.Random(1).choice
        jobs = [
            at(job(n, pick([0.1, 0.9]), text=f"needle x{n % 7}y", service=pick("ab")), NOON + pick([0, 0, 0.1, 60]))
            for n in range(300)
        ]
        queue.put(batch(jobs))
        assert sorted(pages := found(queue, 4, text="x3y NEEDLE")) == list(range(3, 300, 7))
        assert pages == found(queue, 11, text="needle x3y")

    @pytest.mark.parametrize(
        ("text", "numbers"),
        [
            ("parcel", [1, 2]),
            ("lost parcel", [1]),
            ("refund lost", [1]),  # in different messages
            ("lost delivered", []),
            ("b-2077", [2]),
            ("STRASSE", [2]),
            ("退款", [3]),
            ("单 退款", [3]),
            ("退单", []),
            ("注文\u3000キャンセル", [4]),
            ("%", [2]),
            ("???", []),
            ("'LOST'. “parcel”", [1]),
            ("「订单」、退款。", [3]),
            ("ｷｬﾝｾﾙ", [4]),
            ("1_0", []),
            ("'; DROP TABLE words; --", []),
            (f"{TRACE}:{3:016x}", [3]),
        ],
    )
    def test_a_search_needs_all_of_its_words_in_any_script(self, queue, text, numbers):
        said = ["The parcel is lost.", '{"id":"B-2077","parcels":"100% delivered","to":"Straße"}']
        said += ["您的订单已经退款了。", "ご注文はキャンセルされました。"]
        queue.put(batch([at(job(number, text=each)) for number, each in enumerate(said, 1)]))
        assert sorted(found(queue, text=text)) == numbers

    def test_a_search_follows_later_turns_notes_explanations_and_purges(self, queue):
        queue.put(batch([job(1, text="first")]))
        queue.put(batch([job(2, within=1, text="second")]))
        queue.lease("t", lease_requests([1]))
        queue.settle([ending(1, result=result("fail", explanation="It invented a price."))])
        set_labels(queue, {home(1): {step_id(2): Label("fail", 1.0, "rude")}})
        assert found(queue, text="first second invented rude") == [1]
        set_labels(queue, {home(1): {step_id(2): Label("fail", 1.0, "curt")}})
        queue.purge({home(1): [step_id(1)]})
        assert [word for word in ("first", "second", "invented", "rude", "curt") if found(queue, text=word)] == [
            "second",
            "curt",
        ]
