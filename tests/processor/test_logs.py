"""Log records and feedback in a service with the real SDK."""

import subprocess
import sys
from contextlib import closing

import pytest
from opentelemetry import trace
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor

import otel_gate
from otel_gate.processor.log_records import api
from otel_gate.review.site import Site
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.logs.records import ANSWER, CONTENT, QUESTION, bare, messages, whole
from tests.logs.stored import stored
from tests.processor.service import Service

SPAN = bare(whole(more={"session.id": "chat-1"}))


def emit(logger, span):
    for each in messages(SPAN):
        logger.emit(event_name=each.name, body=each.body, context=trace.set_span_in_context(span))


@pytest.mark.parametrize("has_provider", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
def test_content_is_read_from_records_and_stays_off_the_span(tmp_path, has_provider, is_late):
    provider = LoggerProvider(shutdown_on_exit=False)
    provider.add_log_record_processor(SimpleLogRecordProcessor(exported := InMemoryLogRecordExporter()))
    logger = (provider if has_provider else api).get_logger("instrumentation")
    with Service(queue=tmp_path / "queue.db") as service:
        span = service.tracer.start_span("chat", attributes=SPAN.attributes)
        assert logger.enabled(event_name="gen_ai.choice")
        if is_late:
            span.end()
            service.gate.force_flush()
        emit(logger, span)
        if not is_late:
            span.end()
    assert service.tags == ["UNCERTAIN no_content" if is_late else "UNCERTAIN final_answer"]
    assert set(CONTENT).isdisjoint(service.spans[0].attributes)
    found = stored(tmp_path / "queue.db")
    assert (found.lines, found.counts, found.lost) == (
        [("user", QUESTION), ("assistant", ANSWER)],
        {"UNCERTAIN": 1},
        {},
    )
    assert len(exported.get_finished_logs()) == 2 * has_provider


def test_feedback_shows_on_its_conversations_page_or_is_counted(tmp_path):
    with Service(queue=tmp_path / "queue.db") as service:
        service.play(whole(more={"session.id": "chat-1"}).attributes)
        otel_gate.feedback("chat-1", good="false", note="<b>Wrong day.</b> password: hunter2secret")
        otel_gate.feedback("chat-2", good=True)
    with open_queue(settings := Settings(queue=str(tmp_path / "queue.db"))) as queue:
        [conversation] = queue.conversations()
        with closing(Site(settings)) as site:
            page = site.conversation({"key": conversation.key}).decode()
        assert queue.snapshot().events["feedback"] == {"attached": 1, "not_stored": 1}
    assert "thumbs down · &lt;b&gt;Wrong day.&lt;/b&gt; password: [masked" in page


WITH_LOGS = """
from opentelemetry.logs import set_logger_provider
from opentelemetry.sdk.logs import LoggerProvider, export
set_logger_provider(provider := LoggerProvider())
provider.add_log_record_processor(export.SimpleLogRecordProcessor(export.ConsoleLogRecordExporter()))
"""


@pytest.mark.parametrize(
    ("setup", "said"), [("", "feedback is lost"), (WITH_LOGS, '"thumbs_down"')], ids=["none", "sdk"]
)
def test_with_no_gate_feedback_is_a_log_record(setup, said):
    code = f"{setup}\nimport otel_gate\notel_gate.feedback('chat-1')"
    assert said in subprocess.check_output([sys.executable, "-c", code], stderr=subprocess.STDOUT, text=True)
