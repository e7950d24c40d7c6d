import pytest

from tests.integration.postgres_server import PostgresServer
from tests.problems.contract import ProblemsContract
from tests.problems.news_contract import NewsContract
from tests.problems.rates_contract import RatesContract


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


class TestOnPostgres(ProblemsContract, NewsContract, RatesContract):
    @pytest.fixture
    def location(self, server):
        return server.new_database()
