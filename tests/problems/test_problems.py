import pytest

from tests.problems.contract import ProblemsContract


class TestOnSqlite(ProblemsContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "queue.db")
