"""Runs two releases through the real processor and worker, and serves the review page over what they stored."""

import logging
import time
from contextlib import closing

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

from otel_gate.demo.judge import work
from otel_gate.demo.releases import MISTAKE_RATES, OVERLOOKED, run_release
from otel_gate.demo.scratch import scratch_folder
from otel_gate.evidence.reading import messages_of, start_of
from otel_gate.model.conversation import Label
from otel_gate.processor.span_processor import GateSpanProcessor
from otel_gate.review.server import serve
from otel_gate.review.site import Site
from otel_gate.serving.listening import Address
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from otel_gate.store.labels import set_labels
from otel_gate.store.queue import Queue
from otel_gate.store.search import EVERYTHING, steps

NOTICE = "This is the demo. The agent, the judge and the first labels are all scripts, and no model was called."
QUEUE = "demo.db"
_PRICE = 0.00013  # a call: so dear that it takes nearly all of the budget


def show_review(port: int, browser: bool) -> None:
    print(NOTICE, flush=True)
    logging.getLogger("otel_gate").setLevel(logging.WARNING)
    with scratch_folder():
        for version in MISTAKE_RATES:
            _run(version)
        work(settings := Settings(queue=QUEUE, judge="scripted", judge_price=_PRICE))
        with open_queue(settings) as queue:
            _label_some(queue)
        with closing(Site(settings, notice=NOTICE)) as site:
            serve(site, Address("127.0.0.1", port), browser=browser)


def _run(version: str) -> None:
    provider = TracerProvider(resource=Resource({"service.name": "bike-support", "service.version": version}))
    provider.add_span_processor(GateSpanProcessor(queue=QUEUE, meter_provider=MeterProvider()))
    run_release(provider.get_tracer("otel_gate.demo"), version)
    provider.shutdown()


def _label_some(queue: Queue) -> None:
    """Label a few false alarms and results, as someone who knows the script would."""
    stored, now = list(steps(queue, EVERYTHING)), time.time()
    texts = queue.texts(list(queue.conversations()))
    alarms = [(each, step) for each, step in stored if step.verdict == "BAD" and step.tool == "get_booking"]
    judged = [(each, step) for each, step in stored if step.outcome in ("pass", "fail")]
    missed = [(each, step) for each, step in judged if OVERLOOKED in start_of(messages_of(each, texts), step.id, 99)]
    labels = [(*entry, Label("pass", now, "A mistyped number is no fault.")) for entry in alarms[:4]]
    labels += [(*entry, Label("fail", now, "The booking gives no opening hours.")) for entry in missed[-3:]]
    agreed = [entry for entry in judged[-40:] if entry not in missed]
    labels += [(each, step, Label("fail" if step.is_fault else "pass", now)) for each, step in agreed]
    for conversation, step, label in labels:
        set_labels(queue, {conversation.key: {step.id: label}})
