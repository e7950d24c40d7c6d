import subprocess

import pytest

from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.sqlite import SqliteTransaction
from tests.spans import chat, span
from tests.store.helpers import COMMAND
from tests.store.masking import ECHO, LATER, LOGIN, SECRET, SESSION, SecretsContract, put, texts_of


class TestSecrets(SecretsContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "queue.db")

    def test_the_file_keeps_nothing_of_the_replaced_text(self, store, tmp_path):
        put(store, ECHO)
        put(store, LOGIN)
        store.close()
        assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob("queue.db*"))

    def test_an_imported_conversation_keeps_its_secrets(self, store, location, tmp_path):
        put(store, ECHO, LOGIN)
        subprocess.run([*COMMAND, "queue", "import", location, "--queue", str(tmp_path / "copy.db")], check=True)
        with open_queue(Settings(queue=str(tmp_path / "copy.db"))) as copy:
            put(copy, LATER)
            assert texts_of(copy)[-1] == "Keep [masked:1] safe."

    def test_a_conversation_without_secrets_costs_no_query_for_them(self, store, monkeypatch):
        queries, rows = [], SqliteTransaction.rows
        monkeypatch.setattr(
            SqliteTransaction, "rows", lambda tx, sql, **named: queries.append(sql) or rows(tx, sql, **named)
        )
        for number in range(2):
            put(store, span(number, chat(f"Answer {number}.") | SESSION))
        assert queries and not any("secret" in query for query in queries)
