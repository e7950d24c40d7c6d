import pytest

from tests.integration.postgres_server import PostgresServer


@pytest.fixture
def postgres():
    """A server of the test's own, which it may kill."""
    with PostgresServer() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def location(request, tmp_path):
    """An empty queue, on each store in turn."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").url()
    return str(tmp_path / "queue.db")
