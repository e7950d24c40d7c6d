"""A secret is masked throughout a stored conversation, whichever process knows of it."""

from itertools import permutations

import pytest

from otel_gate.conversations import transcript
from otel_gate.conversations.identity import digest_of_message
from otel_gate.model.conversation import Finding, Label, Result
from otel_gate.settings import Settings
from otel_gate.store import open_queue, words
from otel_gate.store.editor import digests_seen_by
from tests.spans import assistant, call, chat, gate, result, span, system, tool, user

SECRET, SESSION = "marmalade", {"session.id": "s"}
TURNS = [
    *(system("Be exact."), user("Log me in."), assistant("Which word?"), user(SECRET)),
    *(assistant(f"So {SECRET}?"), user("Yes."), assistant(call("login", password=SECRET)), result("Welcome")),
]
ECHO = span(1, chat(f"So {SECRET}?", history=TURNS[:4]) | SESSION)
LOGIN = span(2, chat(call("login", password=SECRET), history=TURNS[:6]) | SESSION)
DONE = span(3, chat("You are in.", history=TURNS) | SESSION)
LATER = span(4, chat(f"Keep {SECRET} safe.", history=[user("Anything else?")]) | SESSION)
WHOLE = [
    *("Be exact.", "Log me in.", "Which word?", "[masked:1]", "So [masked:1]?", "Yes."),
    *('{"password":"[masked:1]"}', "Welcome", "You are in."),
]


def put(queue, *spans):
    """As a process that has seen nothing else."""
    one = gate(queue="unused.db")
    queue.put(one.account([one.triage(each) for each in spans]))


def texts_of(queue, conversation=None):
    [conversation] = [conversation] if conversation else queue.conversations()
    texts = queue.texts([conversation])
    return [texts[line.digest] for line in conversation.lines if line.digest]


def dump(queue):
    tables = "conversations threads instructions messages words steps jobs results labels findings secret_hashes"
    return repr(queue.read(lambda tx: [tx.rows(f"SELECT * FROM {table}") for table in tables.split()]))


class SecretsContract:
    @pytest.fixture
    def store(self, location):
        with open_queue(Settings(queue=location)) as queue:
            yield queue

    @pytest.mark.parametrize("spans", list(permutations([ECHO, LOGIN, DONE])))
    def test_every_message_is_masked_and_stored_once_in_any_order(self, store, spans):
        for each in spans:
            put(store, each)
        assert sorted(texts_of(store)) == sorted(WHOLE)
        assert SECRET not in dump(store)

    def test_a_process_that_never_saw_the_secret_named_masks_it_too(self, store):
        put(store, ECHO, LOGIN)
        put(store, LATER)
        assert texts_of(store)[-1] == "Keep [masked:1] safe."

    def test_a_step_that_is_only_held_masks_what_another_process_has_stored(self, store):
        put(store, ECHO)
        put(store, span(2, tool("get_secret", {}, SECRET) | SESSION))
        assert SECRET not in dump(store)

    def test_the_text_leaves_with_its_digests_its_words_and_all_that_quotes_it(self, store):
        def remark(conversation):
            [step] = conversation.steps
            step.result, step.asked = Result("fail", "judge", explanation=f"It said {SECRET}."), "hash of evidence"
            step.label, step.findings = Label("fail", 1.0, SECRET), [Finding("judge", f"Says {SECRET}.", "minor")]

        put(store, span(1, chat(f"So {SECRET}?", history=[system(f"Never say {SECRET}."), user(SECRET)]) | SESSION))
        store.update([each.key for each in store.conversations()], remark)
        words.index(store, words.unindexed(store))
        traces = [SECRET, digest_of_message("user", "", SECRET), "hash of evidence"]
        assert all(trace in dump(store) for trace in traces)
        put(store, LOGIN)
        assert not any(trace in dump(store) for trace in traces)
        assert next(store.conversations()).steps[0].result.explanation == "It said [masked:1]."

    def test_a_step_still_saw_its_rewritten_messages(self, store):
        put(store, ECHO)
        put(store, LOGIN)
        [conversation] = store.conversations()
        texts = store.texts([conversation])
        saw = [[texts[digest] for digest in digests_seen_by(step, conversation)] for step in conversation.steps]
        assert saw == [WHOLE[:5], WHOLE[:7]]

    def test_a_result_that_histories_write_differently_is_still_recognised(self, store):
        history = [user("Look."), assistant(call("get_note")), result(f"Note: {SECRET}")]
        later = [*history, assistant("Seen."), user("Use it.")]
        put(
            store,
            span(1, chat(call("get_note"), history=history[:1]) | SESSION),
            span(2, tool("get_note", {}, f"It says {SECRET}") | SESSION),
            span(3, chat("Seen.", history=history) | SESSION),
        )
        before = texts_of(store)
        put(store, span(4, chat(call("login", password=SECRET), history=later) | SESSION))
        assert texts_of(store)[:-2] == [text.replace(SECRET, "[masked:1]") for text in before]
        assert digest_of_message("result", "get_note", f"Note: {SECRET}") not in dump(store)

    def test_processes_agree_on_numbers_whatever_each_saw_first(self, store):
        put(store, span(1, chat(f"password={SECRET}") | SESSION))
        put(store, span(2, chat(f"pin=4821 password={SECRET}", history=[user("And?")]) | SESSION))
        assert texts_of(store)[-1] == "pin=[masked:2] password=[masked:1]"

    def test_nothing_that_a_reader_gets_depends_on_the_secret(self, store):
        for number, secret in enumerate(["4821", "90017735"]):
            said = chat(f"So {secret}?", call("login", pin=secret), history=[user(secret)], finish="length")
            put(store, span(1, said, trace_id=f"{number + 1:032}"))
        first, second = ([(line.digest, line.tokens) for line in each.lines] for each in store.conversations())
        assert first == second

    def test_another_conversation_is_left_alone(self, store):
        put(store, ECHO, LOGIN, span(5, chat(f"We sell {SECRET}.") | {"session.id": "t"}, trace_id="c" * 32))
        assert f"We sell {SECRET}." in store.texts(list(store.conversations())).values()

    def test_the_next_part_of_a_long_conversation_keeps_the_secrets(self, store, monkeypatch):
        put(store, ECHO, LOGIN)
        monkeypatch.setattr(transcript, "MAX_LINES", 7)
        put(store, span(3, chat("Hello.") | SESSION))
        put(store, LATER)
        assert len(list(store.conversations())) == 2 and SECRET not in dump(store)

    def test_a_conversation_with_a_secret_is_counted_once_and_its_hashes_go_with_it(self, store):
        put(store, ECHO, LOGIN)
        assert store.demand()[1] == 1
        store.purge({each.key: [step.id for step in each.steps] for each in store.conversations()})
        assert store.read(lambda tx: tx.rows("SELECT * FROM secret_hashes")) == []

    @pytest.mark.parametrize("commits", [[[0], [1], [2]], [[0, 1], [2]], [[0], [1, 2]], [[1], [0, 2]], [[0, 1, 2]]])
    def test_a_trace_and_the_conversation_that_it_joins_share_their_secrets(self, store, commits):
        spans = [
            span(1, chat("Not plum4711, but password=pear0815") | SESSION),
            span(2, chat("Not pear0815, but password=plum4711", history=[user("Again.")]), trace_id="c" * 32),
            span(3, chat("Neither.", history=[user("Well?")]) | SESSION, trace_id="c" * 32),
        ]
        for commit in commits:
            put(store, *(spans[index] for index in commit))
        put(store, span(4, chat("Not pear0815 or plum4711.", history=[user("So?")]) | SESSION))
        assert sorted(text for text in texts_of(store) if "Not" in text) == [
            "Not [masked:1] or [masked:2].",
            "Not [masked:1], but password=[masked:2]",
            "Not [masked:2], but password=[masked:1]",
        ]
        assert store.demand()[1] == 1 and all(step.saw for step in next(store.conversations()).steps)
