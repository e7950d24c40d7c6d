import pytest

from tests.integration.postgres_server import PostgresServer
from tests.problems.contract import ProblemsContract
from tests.problems.news_contract import NewsContract
from tests.problems.rates_contract import RatesContract
from tests.ranking import simulation


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


class TestOnPostgres(ProblemsContract, NewsContract, RatesContract):
    @pytest.fixture
    def location(self, server):
        return server.new_database()


def test_the_failure_rate_covers_the_truth_in_troubled_traffic(server):
    releases, whole = simulation.troubled(0, server.new_database())
    assert whole.is_covered and sum(each.is_covered for each in releases) >= len(releases) - 1


def test_a_rise_from_2_to_17_percent_reads_worse(server):
    assert simulation.rising(0, server.new_database())[0] == ["worse"]
