from tests.worker.conftest import queue  # noqa: F401
