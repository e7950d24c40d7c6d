import pytest

from tests.sidecar.harness import next_hop, sidecar


@pytest.fixture(scope="package")
def _shared_hop():
    with next_hop() as hop:
        yield hop


@pytest.fixture
def hop(_shared_hop):
    _shared_hop.reset()
    yield _shared_hop
    _shared_hop.open.set()


@pytest.fixture(scope="package")
def gate(_shared_hop, tmp_path_factory):
    """One sidecar for the tests that need no flags of their own. It forwards to `hop` over HTTP."""
    with sidecar(tmp_path_factory.mktemp("gate"), "--forward", _shared_hop.urls["http"]) as started:
        yield started


@pytest.fixture(scope="package")
def gate_to_grpc(_shared_hop, tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("gate"), "--forward", _shared_hop.urls["grpc"]) as started:
        yield started
