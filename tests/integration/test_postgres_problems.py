import pytest

from tests.integration.postgres_server import PostgresServer
from tests.problems.contract import ProblemsContract


@pytest.fixture(scope="module")
def server():
    with PostgresServer() as server:
        yield server


class TestOnPostgres(ProblemsContract):
    @pytest.fixture
    def location(self, server):
        return server.new_database()
