"""What smaller budgets would have found, set against real runs at those budgets. Each store runs all of it."""

import random
from functools import partial

import pytest

from otel_gate.problems import listing, savings
from otel_gate.review import problem_pages
from otel_gate.store import findings
from otel_gate.store.search import EVERYTHING, Filter
from tests.problems.shop import Shop

REFUNDS, DATES = "Promises refunds", "Invents delivery dates"


def saved(shop):
    return shop.queue.read(partial(savings.read, window_hours=24))


def learn_earlier(shop, *faults):
    """Judge them all, and then move that out of the budget's window."""
    shop.serve(*faults, *[None] * 5, version="0.9")
    shop.work()

    def age(tx):
        for table, column in ("conversations", "created"), ("patterns", "created"), ("costs", "at"):
            tx.run(f"UPDATE {table} SET {column} = {column} - 2 * 86400")

    shop.queue.write(age)


def serve_a_day(shop, budget, seed=0, count=100, rounds=1):
    dice = random.Random(seed)
    for _ in range(rounds):
        shop.serve(*dice.choices(["refund", "date", None], [25, 10, 65], k=count))
        shop.work(budget=budget)


def faulty_today(shop):
    """Those that were found, whether or not they are in a problem yet."""
    ids = [row.problem.id for row in shop.problems().values()]
    found = [each for id in ids for each in shop.queue.read(partial(findings.of_problem, problem=id))]
    return len({each.key for each in found if each.version == "1.0" and not each.is_suspected})


def found_today(shop):
    rows = problem_pages.rows_of(shop.queue, Filter(version="1.0"))
    return {each.listed.problem.title: each.found.conversations for each in rows if each.listed.problem.state == "open"}


class SavingsContract:
    @pytest.fixture
    def shop(self, api, location):
        shop = Shop(api, location)
        with shop.queue:
            yield shop

    def test_a_real_run_at_a_smaller_budget_finds_what_was_promised(self, shop, api, tmp_path):
        learn_earlier(shop, *["refund"] * 22, *["date"] * 2)
        serve_a_day(shop, budget=1000)
        found, smaller = found_today(shop), saved(shop).smaller_budgets
        assert [each.budget for each in smaller] == [0.2, 0.1, 0.05]
        assert {(each.faulty, each.problems) for each in smaller} == {(sum(found.values()), 2)}
        assert smaller[0].in_place_of == pytest.approx(shop.queue.balance().spent / shop.queue.balance().production)
        assert found[REFUNDS] <= smaller[1].faulty_kept < smaller[1].faulty

        real = Shop(api, str(tmp_path / "smaller.db"))
        with real.queue:
            learn_earlier(real, *["refund"] * 22, *["date"] * 2)
            serve_a_day(real, budget=0.1)
            assert faulty_today(real) >= smaller[1].faulty_kept
            assert len(found_today(real)) >= smaller[1].problems_kept
            assert 0 < saved(real).found_by_patterns <= found[REFUNDS]

    def test_a_pattern_that_the_smaller_budget_could_not_have_learned_is_not_counted(self, shop):
        serve_a_day(shop, budget=1000)
        assert faulty_today(shop) >= savings.FEWEST_FAULTY
        assert [each for each in saved(shop).smaller_budgets if each.budget <= 0.1] == []

    def test_nor_is_one_that_was_drafted_earlier_and_trusted_only_on_the_larger_budget(self, shop):
        learn_earlier(shop, *["refund"] * 22, *["date"] * 4)
        shop.serve(*["refund", "date", None] * 20)
        shop.work()
        assert shop.problems()[DATES].tally.free == 24
        assert saved(shop).smaller_budgets[-1].faulty_kept < 30

    def test_an_ignored_problem_does_not_count(self, shop):
        learn_earlier(shop, *["refund"] * 22)
        shop.serve(*["refund", "date", None] * 20)
        shop.work()
        listing.set_state(shop.queue, shop.problems()[DATES].problem.id, "ignored")
        assert saved(shop).smaller_budgets[0].sentence.endswith("all of the 20 faulty conversations and every problem")
        first = problem_pages.rows_of(shop.queue, EVERYTHING)[0]
        assert (first.listed.problem.title, first.found.conversations) == (REFUNDS, 42)

    def test_a_long_period_is_cut_to_the_latest_conversations(self, shop, monkeypatch):
        learn_earlier(shop, *["refund"] * 22)
        shop.serve(*["refund", None] * 25)
        shop.work()
        monkeypatch.setattr(savings, "MOST_REPLAYED", 49)
        assert shop.queue.read(partial(savings.read, window_hours=72)).smaller_budgets[0].faulty == 25

    def test_too_few_results_say_nothing(self, shop):
        assert saved(shop) == savings.Savings(0, [])
        learn_earlier(shop, *["refund"] * 22)
        shop.serve(*["refund"] * 25)
        shop.work(judge=None)
        assert saved(shop) == savings.Savings(25, [])
