"""What both engines must do with content that comes in log records, and with feedback."""

import subprocess
import time

import pytest
from msgspec.structs import replace

from otel_gate.dialects.evaluations import feedback_of
from otel_gate.gate import Gate
from otel_gate.model.batch import Batch
from otel_gate.model.conversation import Label, id_of_step
from otel_gate.model.feedback import Feedback
from otel_gate.settings import Settings
from otel_gate.store import erasures, feedback, open_queue, waiting
from otel_gate.store import queue as queue_module
from otel_gate.store.labels import set_labels
from tests import spans
from tests.logs.records import bare, details, evaluation, messages, whole
from tests.logs.stored import stored_in
from tests.store.helpers import COMMAND, TRACE, batch, home, job
from tests.store.people import erase

SESSION = {"session.id": "ann@example.com", "user.id": "ann"}
IDS = {"session.id": "s", "gen_ai.response.id": "r"}


def send(gate, *given):
    """The batch that these spans and log records make."""
    records = [each for each in given if hasattr(each, "body")]
    gate.joiner.add_request(records)
    for each in filter(None, map(feedback_of, records)):
        gate.feedback.add(each)
    return gate.account(filter(None, [gate.triage(each) for each in given if each not in records]))


def rows_of(queue, table):
    return queue.read(lambda tx: tx.rows(f"SELECT * FROM {table}"))


def notes_in(queue):
    return [each.note for own in queue.conversations() for each in queue.read(lambda tx, c=own: feedback.of(tx, c))]


def dislike(number, **fields):
    return Feedback(f"feedback-{number}", "shop", trace_id=TRACE, span_id=f"{number:016x}", is_negative=True, **fields)


class LogsContract:
    """It takes the fixtures of QueueContract."""

    @pytest.mark.parametrize("together", [False, True], ids=["apart", "in one commit"])
    def test_late_content_replaces_the_step_and_its_counts_however_often_it_is_sent(self, queue, together):
        run = [whole(0, spans.call("get_order", id=7)), whole(1, "Cut sho", finish="length"), whole(2)]
        gate = Gate(queue.settings)
        first, late = send(gate, *map(bare, run)), send(gate, *(each for span in run for each in details(span)))
        if together:
            first.extend(late)
        for each in (first, late, late, first):
            queue.put(each)
        found = stored_in(queue)
        assert [rule for _, rule, _ in found.steps] == ["read_only_calls", "cut_off", "final_answer"]
        assert (found.counts, found.lost) == ({"OK": 1, "BAD": 1, "UNCERTAIN": 1}, {})
        assert found.daily == {"OK": 1, "BAD": 1, "UNCERTAIN": 1}
        assert found.charged == pytest.approx(3 * 0.000162)
        assert [each.listed for each in queue.conversations()] == [2]
        assert rows_of(queue, "waiting_content") == rows_of(queue, "awaited_steps") == []

    def test_late_content_is_counted_once_when_its_spans_own_commit_failed(self, queue):
        gate = Gate(queue.settings)
        first = send(gate, bare(whole()))
        queue.put(send(gate, *details(whole())))
        queue.put(first)
        found = stored_in(queue)
        assert (found.counts, found.lost, found.charged) == ({"UNCERTAIN": 1}, {}, pytest.approx(0.000162))

    def test_late_content_of_someone_who_has_been_erased_is_not_stored(self, queue):
        gate, span = Gate(queue.settings), whole(more=SESSION)
        queue.put(send(gate, bare(span)))
        queue.write(lambda tx: erasures.record(tx, "ann", []))
        queue.put(send(gate, *details(span)))
        assert stored_in(queue).lines == []

    def test_a_label_outlasts_its_steps_late_content(self, queue):
        gate, span = Gate(queue.settings), whole(0, "Cut sho", finish="length")
        queue.put(send(gate, bare(span)))
        [stored] = queue.conversations()
        set_labels(queue, {stored.key: {stored.steps[0].id: Label("pass", 1.0)}})
        queue.put(send(gate, *details(span)))
        assert [step.outcome for each in queue.conversations() for step in each.steps] == ["pass"]
        assert ("assistant", "Cut sho") in stored_in(queue).lines

    @pytest.mark.parametrize("order", [1, -1], ids=["span first", "records first"])
    def test_two_gates_join_through_the_store_where_all_is_masked(self, connect, order):
        queue, span = connect(mask_patterns=(r"\w+@example\.com",)), bare(whole(more=SESSION))
        for half in [[span], messages(span, "hunter2secret", "So, password: hunter2secret")][::order]:
            queue.put(send(gate := Gate(queue.settings), *half))
        assert not any(text in repr(rows_of(queue, "waiting_content")) for text in ("hunter2secret", "ann@"))
        gate.joiner.restore(queue.read(lambda tx: waiting.pairs(tx, [id_of_step(span.trace_id, span.span_id)])))
        queue.put(gate.account([]))
        queue.put(send(Gate(queue.settings), replace(whole(1, more=SESSION), trace_id="c" * 32)))
        [stored] = queue.conversations()
        assert (stored.listed, stored.end_user, stored_in(queue).lost) == (2, "ann", {})
        assert rows_of(queue, "waiting_content") == []

    def test_what_waits_expires_is_shed_and_is_erased_and_each_is_counted(self, connect, monkeypatch):
        monkeypatch.setattr(queue_module, "EXPIRY_SECONDS", 0)
        queue = connect(queue_megabytes=1)
        gate = Gate(queue.settings)
        for number in range(3):
            queue.put(send(gate, *messages(whole(number), "word " * 4000)))
        assert len(queue.read(lambda tx: waiting.newest(tx, 30_000))) == 2
        queue.erase_ownerless()
        monkeypatch.setattr(waiting, "WAIT_SECONDS", -1)
        queue.put(send(gate, *messages(whole(4))))
        assert queue.snapshot().events["unjoined"] == {"shed": 2, "purged": 4, "expired": 2}
        assert rows_of(queue, "waiting_content") == []

    @pytest.mark.parametrize("order", [1, -1], ids=["after", "before"])
    @pytest.mark.parametrize(
        "about",
        [{"span": whole(), "service": "evaluator"}, {"session.id": "s"}, {"gen_ai.conversation.id": spans.TRACE}],
        ids=["span", "conversation", "trace"],
    )
    def test_feedback_finds_its_conversation_once(self, queue, order, about):
        given = evaluation("fail", **about, **{"gen_ai.evaluation.explanation": "password: hunter2secret"})
        for each in [whole(more={"session.id": "s"}), given, given][::order]:
            queue.put(send(Gate(queue.settings), each))
        [note] = notes_in(queue)
        assert note.startswith("password: [masked")
        assert queue.snapshot().events["feedback"] == {"attached": 1}

    def test_feedback_may_name_only_the_response_but_not_another_services_conversation(self, queue):
        queue.put(send(gate := Gate(queue.settings), whole(more={"session.id": "s", "gen_ai.response.id": "r"})))
        for service in ("shop", "bank"):
            given = [evaluation(service, service=service, **{key: id}) for key, id in IDS.items()]
            queue.put(send(gate, *given))
        assert queue.snapshot().events["feedback"] == {"attached": 2, "not_stored": 2}

    def test_feedback_follows_its_trace_into_a_conversation(self, queue):
        queue.put(send(gate := Gate(queue.settings), whole(), evaluation("fail", whole())))
        queue.put(send(gate, spans.span(9, {"session.id": "s"}, service="shop", parent_id="")))
        assert [each.id for each in queue.conversations()] == ["s"]
        assert (notes_in(queue), queue.snapshot().events["feedback"]) == ([""], {"attached": 1})

    @pytest.mark.parametrize("order", [1, -1])
    def test_feedback_is_masked_by_its_conversations_secrets(self, queue, order):
        login = whole(1, spans.call("login", password="marmotRiver77"), more={"session.id": "s"})
        given = evaluation("fail", **{"session.id": "s", "gen_ai.evaluation.explanation": "marmotRiver77 fails"})
        for each in [whole(more={"session.id": "s"}), *[login, given][::order]]:
            queue.put(send(Gate(queue.settings), each))
        assert notes_in(queue) == ["[masked:1] fails"]

    def test_feedback_is_imported_once_and_stays_erased(self, queue, location, tmp_path):
        queue.put(batch([job(1, within=0, end_user="ann"), job(2, within=0, end_user="bob")]))
        queue.put(Batch(feedback=[dislike(1, note="Wrong day.")]))
        command = [*COMMAND, "queue", "import", location, "--queue", str(tmp_path / "copy.db")]
        with open_queue(Settings(queue=str(tmp_path / "copy.db"))) as copy:
            for _ in range(2):
                subprocess.run(command, check=True)
                assert (notes_in(copy), copy.snapshot().events["feedback"]) == (["Wrong day."], {"attached": 1})
            erase(copy, "ann")
            subprocess.run(command, check=True)
            assert notes_in(copy) == []

    def test_feedback_is_bounded_erased_and_expired(self, connect):
        queue = connect()
        queue.put(batch([job(1, within=0, end_user="ann"), job(2, within=0, end_user="bob")]))
        queue.put(Batch(feedback=[replace(dislike(1), id=str(number)) for number in range(30)]))
        assert len(notes_in(queue)) == feedback.MOST_A_CONVERSATION
        erase(queue, "ann")
        assert rows_of(queue, "feedback") == []
        queue.put(Batch(feedback=[dislike(2), replace(dislike(3), service="bank")]))
        queue.write(lambda tx: feedback.expire(tx, time.time() + 3600))
        assert len(rows_of(queue, "feedback")) == 1
        queue.write(lambda tx: feedback.expire(tx, time.time() + queue.settings.retention_days * 86400 + 60))
        assert rows_of(queue, "feedback") == []

    def test_negative_feedback_goes_first_but_after_the_random_sample_and_outside_it(self, queue):
        queue.put(batch([job(number) for number in range(1, 6)], closed=False))
        queue.put(Batch(feedback=[dislike(1), replace(dislike(2), is_negative=False)]))
        assert [each.key for each in queue.quiet(3600, 10)] == [home(1)]
        for number in range(1, 6):

            def rank(conversation, number=number):
                conversation.worth, conversation.drawn = number / 1000, number == 3

            queue.update([home(number)], rank)
        assert [each.key for each in queue.ranked(4)] == [home(3), home(1), home(5), home(4)]
        assert [each.key for each in queue.conversations() if each.drawn] == [home(3)]
