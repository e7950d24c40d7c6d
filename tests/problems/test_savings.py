import json
from contextlib import closing

import pytest

from otel_gate.cli.queue.stats import stats
from otel_gate.review.site import Site
from otel_gate.store import problems
from tests.cli.invoking import invoke
from tests.problems.savings_contract import REFUNDS, SavingsContract, learn_earlier


class TestOnSqlite(SavingsContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "queue.db")

    def test_the_command_and_the_page_show_it(self, shop, location):
        learn_earlier(shop, *["refund"] * 22)
        shop.serve(*["refund", None] * 25)
        shop.work()
        shop.serve("refund", "refund")
        shop.work(judge=None)
        refunds = shop.problems()[REFUNDS].problem.id
        shop.queue.write(lambda tx: problems.rename(tx, refunds, "<b>Refunds</b>"))
        text = invoke(stats, "--queue", location).output
        with closing(Site(shop.settings())) as site:
            page = site.overview({"version": "1.0"}).decode()
        for shown in (text, page):
            assert "patterns found 2 faulty conversations with no judge" in shown
            assert "you would keep all of the 27 faulty conversations and every problem" in shown
        assert all(each in page for each in ("&lt;b&gt;Refunds&lt;/b&gt;</a>", ">27 conversations</a>"))
        assert '<td class="number">2 conversations' in page  # in the table of days
        data = json.loads(invoke(stats, "--queue", location, "--format", "json").output)
        assert (data["found_by_patterns"], data["smaller_budgets"][0]["faulty_kept"]) == (2, 27)
