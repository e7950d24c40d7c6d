import pytest

from tests.integration.postgres_server import PostgresServer
from tests.problems.savings_contract import SavingsContract


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


class TestOnPostgres(SavingsContract):
    @pytest.fixture
    def location(self, server):
        return server.new_database()
