import pytest

from tests.store.masking import SecretsContract


class TestSecrets(SecretsContract):
    @pytest.fixture
    def location(self, postgres):
        return postgres.new_database()
