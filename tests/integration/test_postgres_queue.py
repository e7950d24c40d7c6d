import pytest

from tests.integration.postgres_server import PostgresServer
from tests.store.contract import QueueContract
from tests.store.deliveries import OutboxContract
from tests.store.people import PeopleContract
from tests.store.searching import SearchContract


@pytest.fixture(scope="module")
def shared_server():
    with PostgresServer(tls=True, fsync="off") as server:
        yield server


class TestContract(QueueContract, SearchContract, OutboxContract, PeopleContract):
    @pytest.fixture
    def location(self, shared_server):
        return shared_server.new_database()
