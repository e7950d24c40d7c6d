import pytest

from tests.problems.rates_contract import RatesContract


class TestOnSqlite(RatesContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "queue.db")
