"""What waits in memory is bounded in bytes, and whatever does not fit is counted under its true reason."""

import gc
import threading
import tracemalloc

import pytest
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from otel_gate.processor import send_buffer, writer
from otel_gate.store.queue import Queue
from tests.processor.service import Service, jobs_in, lost_in
from tests.spans import call, chat, user

WORDS = "word " * 2_000
ANSWER = chat("It is lost.")


def answer(number):
    return chat("It is lost.", history=[user(f"{number} {WORDS}")]) | {"gate.cost": 1}


def write(number):
    return answer(number) | chat(call("send_label"), history=[user(f"{number} {WORDS}")])


class Stuck(SpanExporter):
    def __init__(self):
        self.entered, self.release, self.received = threading.Event(), threading.Event(), []

    def export(self, spans):
        self.entered.set()
        self.release.wait()
        self.received += spans
        return SpanExportResult.SUCCESS


@pytest.fixture
def queue(tmp_path):
    return tmp_path / "queue.db"


def risks(service):
    return {f"{span.context.span_id:016x}": span.attributes.get("gate.risk", 0) for span in service.spans}


def test_a_queue_that_hangs_times_out_the_flush_and_stops_neither_spans_nor_metering():
    stuck = Stuck()
    with Service(queue=stuck) as service:
        service.play(ANSWER)
        assert service.gate.force_flush(50) is False
        service.play(ANSWER)
        assert (len(service.tags), service.metric("gate.steps")) == (2, 2)
        stuck.release.set()
    assert len(stuck.received) == 2


@pytest.mark.parametrize(("hung_after", "reason"), [(0, "queue_unavailable"), (600, "buffer_full")])
def test_the_riskiest_spans_wait_for_an_exporter_and_the_rest_are_counted(hung_after, reason, monkeypatch):
    monkeypatch.setattr(send_buffer, "MAX_BYTES", 100_000)
    monkeypatch.setattr(send_buffer, "HUNG_SECONDS", hung_after)
    stuck = Stuck()
    with Service(queue=stuck) as service:
        service.play(ANSWER)
        assert stuck.entered.wait(30)
        for number in range(20):
            service.play(write(number) if number % 10 == 3 else answer(number))
        lost = service.metric("gate.jobs.lost", reason=reason)
        stuck.release.set()
    assert lost == service.metric("gate.jobs.lost") == 21 - len(stuck.received) > 10
    ranked = sorted(risks(service).values())
    assert ranked[-1] > ranked[-3]
    assert sorted(span.attributes["gate.risk"] for span in stuck.received)[-2:] == ranked[-2:]


def test_a_queue_that_returns_gets_the_riskiest_jobs_and_all_of_the_cost(queue, monkeypatch):
    monkeypatch.setattr(send_buffer, "MAX_BYTES", 100_000)
    queue.write_text("not a queue " * 100)
    charged = []
    put = Queue.put
    monkeypatch.setattr(Queue, "put", lambda self, batch: charged.extend(batch.counts) or put(self, batch))
    with Service(queue=queue) as service:
        for number in range(60):
            service.play(write(number) if number % 30 == 3 else answer(number))
            assert not service.gate.force_flush()
        queue.unlink()
    stored = jobs_in(queue)
    assert service.metric("gate.jobs.lost", reason="queue_unavailable") == 60 - len(stored) > 40
    assert sorted(job.risk for job in stored)[-2:] == sorted(risks(service).values())[-2:]
    assert sum(count.usd for count in charged) == 60
    assert lost_in(queue) == {"queue_unavailable": 60 - len(stored)}


@pytest.mark.parametrize("steps", [30, 300])  # past about 40, their counts have to be added up
def test_jobs_shed_behind_a_slow_queue_are_counted_in_it_as_in_the_metric(steps, queue, monkeypatch):
    monkeypatch.setattr(send_buffer, "MAX_BYTES", 100_000)
    monkeypatch.setattr(send_buffer, "HUNG_SECONDS", 600)
    release, put = threading.Event(), Queue.put
    monkeypatch.setattr(Queue, "put", lambda self, batch: release.wait() and put(self, batch))
    with Service(queue=queue) as service:
        for number in range(steps):
            service.play(write(number) if number % 7 == 3 else answer(number))
            service.metric("gate.steps")  # makes it a batch of its own
        release.set()
    lost = steps - len(jobs_in(queue))
    assert (lost_in(queue), service.metric("gate.jobs.lost", reason="buffer_full")) == ({"buffer_full": lost}, lost)


def test_memory_stays_bounded_while_the_queue_cannot_be_written(queue, monkeypatch):
    monkeypatch.setattr(send_buffer, "MAX_BYTES", 200_000)
    monkeypatch.setattr("otel_gate.evidence.messages.CACHE_BYTES", 50_000)
    monkeypatch.setattr("otel_gate.dialects.prefix_cache.MAX_CHARACTERS", 50_000)
    queue.write_text("not a queue " * 100)
    with Service(queue=queue, mask=False) as service:
        tracemalloc.start()
        for number in range(300):  # 3 MB
            service.play(answer(number))
            service.forget_spans()
        service.gate.force_flush()
        gc.collect()
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert held < 1_500_000
    assert service.metric("gate.jobs.lost") == 300


def test_steps_past_the_buffer_are_still_tagged_metered_and_counted(queue, monkeypatch, caplog):
    monkeypatch.setattr(writer, "MAX_BYTES", 50_000)
    monkeypatch.setattr(writer, "INTERVAL_SECONDS", 600)
    with Service(queue=queue) as service:
        for number in range(10):
            service.play(answer(number))
    assert len(service.tags) == service.metric("gate.steps") == service.metric("gate.production.cost") == 10
    assert service.metric("gate.jobs.lost", reason="buffer_full") == 10 - len(jobs_in(queue)) >= 5
    assert lost_in(queue) == {"buffer_full": 10 - len(jobs_in(queue))}
    assert caplog.text.count("only metered") == 1


def test_a_span_larger_than_the_buffers_is_stored_when_it_is_alone(queue, monkeypatch):
    for module in (writer, send_buffer):
        monkeypatch.setattr(module, "MAX_BYTES", 1_000)
    with Service(queue=queue) as service:
        service.play(answer(0))
    assert len(jobs_in(queue)) == 1


def test_a_burst_loses_nothing_while_the_queue_works(queue, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(send_buffer, "PUT_BYTES", 10_000)
    with Service(queue=queue) as service:
        service.play(*[ANSWER] * 100)
        assert service.gate.force_flush()
    assert (len(jobs_in(queue)), service.metric("gate.jobs.lost")) == (100, None)


def test_a_step_that_cannot_be_stored_holds_up_no_later_one(queue, monkeypatch):
    with Service(queue=queue) as service:
        with monkeypatch.context() as patch:
            patch.setattr(Queue, "put", lambda *_: 1 / 0)
            service.play(ANSWER)
            service.gate.force_flush()
        service.play(ANSWER)
    assert (len(jobs_in(queue)), service.metric("gate.jobs.lost", reason="unstorable")) == (1, 1)


def test_with_no_home_folder_the_log_says_what_to_set(monkeypatch, caplog):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.delenv("XDG_STATE_HOME")
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    with Service() as service:
        service.play(ANSWER)
    assert "no home folder" in caplog.text and "OTEL_GATE_QUEUE" in caplog.text
