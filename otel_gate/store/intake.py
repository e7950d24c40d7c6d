"""Storing a batch from the gate. However often it is sent, each step is counted, charged and queued once."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from otel_gate.conversations import transcript
from otel_gate.model.batch import Batch, ConversationName, StepCount, StepRecord, TraceUpdate
from otel_gate.model.conversation import ALARM_RISK, Conversation, State, digest_of
from otel_gate.settings import Settings
from otel_gate.store import history, indexes, shelf
from otel_gate.store.ledger import MAX_CHARGE, Books
from otel_gate.store.shelf import Shelf

SEEN = "seen"  # the ids of the latest steps, scored by their place in the count of all steps
RESEND_WINDOW = 500_000
STEPS_A_MEGABYTE = 1_000  # a small queue remembers fewer, so that they take under a tenth of it


class Intake:
    def __init__(self, shelved: Shelf, books: Books, settings: Settings) -> None:
        self._shelf, self._tx, self._books, self._settings = shelved, shelved.tx, books, settings
        self._retention = settings.retention_days * 86400
        self._open: dict[str, Conversation] = {}
        self._changed: dict[str, Conversation] = {}
        self._texts: dict[str, str] = {}
        self._tokens_before: dict[str, int] = {}
        self._arrivals = 0

    def store(self, batch: Batch) -> None:
        stored_before = self._count(batch.counts)
        self._register({each.service for each in batch.counts} | {each.name.service for each in batch.records})
        by_name: defaultdict[ConversationName, list[StepRecord]] = defaultdict(list)
        for record in batch.records:
            if not (record.is_kept and record.step.id in stored_before):
                by_name[record.name].append(record)
        in_updates = {name for update in batch.updates for name in _names_in(update)}
        self._open = self._shelf.load(name.key for name in (*by_name, *in_updates))
        self._tokens_before = {key: indexes.tokens_of(conversation) for key, conversation in self._open.items()}
        for name, records in by_name.items():
            if name.key in self._open or name in in_updates or any(record.is_kept for record in records):
                self._add(name, deque(records))
        for update in batch.updates:
            self._follow(update)
        for key, conversation in self._changed.items():
            tokens = indexes.tokens_of(conversation) if conversation.steps else 0
            calls = bool(conversation.steps) - (key in self._tokens_before)
            self._books.demand(conversation.service, tokens - self._tokens_before.get(key, 0), calls)
            self._shelf.save(conversation, self._texts)

    def _count(self, counts: Sequence[StepCount]) -> set[str]:
        """Add the new steps to the counts and the ledger, and return the ids of the others."""
        if not counts:
            return set()
        tx, by_id = self._tx, {count.step: count for count in counts}
        tx.lock(counts[0].step)  # another replica may be storing a resend of this batch just now
        seen = tx.members(SEEN, list(by_id))
        place = tx.counters([SEEN])[0].get("steps", 0)
        new = [count for count in by_id.values() if count.step not in seen]
        for count in new:
            tx.entries[SEEN, count.step] = (place := place + 1)
        self._add_up(new)
        tx.additions[SEEN, "steps"] += len(new)
        window = min(RESEND_WINDOW, self._settings.queue_megabytes * STEPS_A_MEGABYTE)
        if place > window:
            for _, forgotten in tx.range([SEEN], 2 * len(new), high=place - window):
                tx.entries[SEEN, forgotten] = None
        return seen

    def _add_up(self, counts: list[StepCount]) -> None:
        alike = Counter((t.service, history.day_of(t.at, self._tx.now), t.version, t.verdict, t.lost) for t in counts)
        for (service, day, version, verdict, lost), count in alike.items():
            if verdict:
                self._shelf.count(service, f"steps/{verdict}", count)
                history.add(self._tx, service, day, version, verdict, count)
            if lost:
                self._shelf.count(service, f"lost/{lost}", count)
        costs: defaultdict[str, float] = defaultdict(float)
        for each in counts:
            if each.usd > 0:
                costs[each.service] += min(each.usd, MAX_CHARGE)
        for service, usd in costs.items():
            self._books.produce(service, usd)

    def _register(self, services: set[str]) -> None:
        """A service's retention is its own writer's, whoever enforces it."""
        for service in services:
            self._tx.entries[indexes.SERVICES, service] = self._retention

    def _add(self, name: ConversationName, records: deque[StepRecord]) -> None:
        while records:
            conversation = self._current(name)
            was_unranked, has_grown = indexes.is_unranked(conversation), False
            while records:
                if transcript.add(conversation, record := records.popleft(), self._tx.now):
                    self._texts |= {message.line.digest: message.text for message in (*record.seen, *record.said)}
                    has_grown = True
                if transcript.is_full(conversation):
                    break
            if has_grown:
                self._touch(conversation, was_unranked)

    def _follow(self, update: TraceUpdate) -> None:
        trace_name, *named = _names_in(update)
        if (trace := self._open.get(trace_name.key)) is None or not trace.steps:
            return
        if not named:
            trace.unranked_since = min(trace.unranked_since, 0.0)  # no more steps will come
            self._changed[trace.key] = trace
        elif not trace.lease:
            self._texts |= shelf.read_texts(self._tx, [trace])
            if any(line.digest not in self._texts for line in trace.lines if line.digest):
                return  # a damaged record must not spread
            conversation = self._current(named[0])
            was_unranked = indexes.is_unranked(conversation)
            transcript.absorb(conversation, trace)
            self._touch(conversation, was_unranked)
            conversation.unranked_since = min(conversation.unranked_since, trace.unranked_since)
            trace.steps = []
            self._changed[trace.key] = self._open.pop(trace.key)

    def _current(self, name: ConversationName) -> Conversation:
        """The conversation to add to. One that is full, or older than the retention, goes on in a new part."""
        key, now = name.key, self._tx.now
        earlier = self._open.get(key)
        if earlier and (earlier.lease or not (transcript.is_full(earlier) or earlier.created < now - self._retention)):
            return earlier
        if earlier:
            self._shelf.save(self._changed.pop(key, earlier), self._texts)
            self._shelf.rename(earlier, digest_of(key, earlier.steps[0].id) if earlier.steps else key)
            self._tokens_before.pop(key, None)
        self._open[key] = conversation = transcript.begin(name)
        self._arrivals += 1
        conversation.created, conversation.continued = now + self._arrivals * 1e-6, earlier is not None
        return conversation

    def _touch(self, conversation: Conversation, was_unranked: bool) -> None:
        conversation.updated, conversation.segments = self._tx.now, []
        if any(job.risk >= ALARM_RISK for job in conversation.jobs(State.QUEUED)):
            conversation.unranked_since = -1.0  # ahead even of waiting closed traces
        elif not was_unranked:
            conversation.unranked_since = self._tx.now
        self._changed[conversation.key] = conversation


def _names_in(update: TraceUpdate) -> list[ConversationName]:
    named = [ConversationName(update.service, update.conversation_id, is_trace=False)] if update.conversation_id else []
    return [ConversationName(update.service, update.trace_id, is_trace=True), *named]
