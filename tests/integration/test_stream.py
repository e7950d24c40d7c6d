"""A long stream in which a few faults recur, judged with a tenth of the money that judging all of it would take."""

import random
from collections import Counter
from functools import partial

from otel_gate.store import findings, problems
from tests.problems.shop import FAULTS, Shop

CONVERSATIONS, AT_A_TIME, FAULTY = 5000, 250, 0.08
CHATTER = 20  # so that the risk says next to nothing about these faults
TITLES = {fault: title for fault, (_, _, title, _) in FAULTS.items()}


def cost_of_judging_all(api, tmp_path):
    """As a share of production cost."""
    shop = Shop(api, str(tmp_path / "sample.db"))
    shop.chatter = CHATTER
    shop.serve(*[None] * 100)
    shop.work()
    with shop.queue as queue:
        return queue.balance().spent / queue.balance().production


def take_news(tx):
    told = [each for each in problems.read_to_change(tx).values() if each.news]
    news = [(each.title, each.news) for each in told]
    for each in told:
        each.news = ""
    problems.save(tx, told)
    return news


def test_the_last_fifth_finds_three_times_what_random_runs_do_and_each_problem_is_new_once(api, tmp_path):
    budget = cost_of_judging_all(api, tmp_path) / 10
    shop, dice, news = Shop(api, str(tmp_path / "queue.db")), random.Random(2), []
    shop.chatter = CHATTER
    for start in range(0, CONVERSATIONS, AT_A_TIME):
        # Vouchers begin halfway, and the release of the last fifth fixes the dates.
        version = "2.0" if start >= 0.8 * CONVERSATIONS else "1.0"
        kinds = ["refund", "rude", *["date"] * (version == "1.0"), *["voucher"] * (start >= CONVERSATIONS / 2)]
        shop.serve(*(dice.choice(kinds) if dice.random() < FAULTY else None for _ in range(AT_A_TIME)), version=version)
        shop.work(budget=budget)
        news += [(*each, start) for each in shop.queue.write(take_news)]

    rows, balance = shop.problems(), shop.queue.balance()
    last_fifth = dict(list(shop.faults.items())[-CONVERSATIONS // 5 :])
    found = {
        each.trace_id
        for row in rows.values()
        for each in shop.queue.read(partial(findings.of_problem, problem=row.problem.id))
        if not each.is_suspected and each.trace_id in last_fifth
    }
    faulty = {trace for trace, fault in last_fifth.items() if fault}
    print(f"found {len(found)} of {len(faulty)}; calls {dict(shop.kinds)}; tokens {dict(shop.billed)}; {news}")
    assert found <= faulty and len(found) >= 3 * len(faulty) / 10
    assert balance.spent <= budget * balance.production
    assert shop.billed["group"] + shop.billed["draft"] <= budget * balance.production * 1e6 / 10
    assert Counter(each[:2] for each in news) == {(title, "new"): 1 for title in TITLES.values()}
    assert next(at for title, _, at in news if title == TITLES["voucher"]) >= CONVERSATIONS / 2
    in_the_release = {fault: rows[title].releases[-1].conversations > 0 for fault, title in TITLES.items()}
    assert in_the_release == {"refund": True, "date": False, "rude": True, "voucher": True}
    assert rows[TITLES["date"]].problem.last_version == "1.0"
