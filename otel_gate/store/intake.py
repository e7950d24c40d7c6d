"""Storing a batch from the gate. However often it is sent, each step is counted, charged and queued once."""

from collections import Counter, defaultdict, deque
from collections.abc import Sequence

from msgspec.structs import replace

from otel_gate.conversations import transcript
from otel_gate.model.batch import Batch, ConversationName, StepCount, StepRecord, TraceUpdate
from otel_gate.model.conversation import Conversation, State, digest_of
from otel_gate.settings import Settings
from otel_gate.store import counting, erasures, feedback, waiting
from otel_gate.store.budget import MAX_CHARGE
from otel_gate.store.conversations import load_texts
from otel_gate.store.database import Table, Transaction
from otel_gate.store.editor import Editor, digests_seen_by
from otel_gate.store.scope import stored_name
from otel_gate.store.secrets import masked_throughout, share_secrets
from otel_gate.store.totals import DAY, day_of

LABELLED_STEPS = 25
RESEND_WINDOW = 500_000
STEPS_A_MEGABYTE = 1_000  # a small queue remembers fewer, so that they take under a tenth of it
STEPS_A_CONVERSATION = 10  # it remembers this many times fewer conversations

SERVICES = Table("services", "service backlog", "retention")
_COUNTED = Table("counted_steps", "step", existing="fail")  # of two replicas with one resend, one runs again
_NAME_USER = """UPDATE steps SET end_user = :user WHERE trace_id = :trace AND end_user = ''
    AND conversation IN (SELECT id FROM conversations WHERE service = :service AND name IN :ids)"""


class Intake:
    def __init__(self, editor: Editor, batch: Batch, settings: Settings) -> None:
        self._editor, self._tx, self._batch, self._settings = editor, editor.tx, batch, settings
        self._retention = settings.retention_days * DAY
        self._open: dict[str, Conversation] = {}
        self._grown: dict[int, Conversation] = {}
        self._tokens_before: dict[int, int] = {}
        self._in_parts: set[str] = (
            set()
        )  # the keys of the traces that had earlier parts when they joined a conversation
        self._counts: list[tuple[ConversationName, StepCount, int]] = []  # with the change in unreadable steps
        self._late: set[str] = set()  # the steps that were counted with no content, and now have it

    def store(self) -> None:
        batch, editor = self._batch, self._editor
        counted_before = self._count(batch.counts) - self._late
        waiting.store(self._tx, batch, self._settings)
        by_name: defaultdict[ConversationName, list[StepRecord]] = defaultdict(list)
        for record in erasures.without_erased(editor, batch):
            if not (record.step.is_flagged and record.step.id in counted_before):
                by_name[record.name].append(record)
        updates = [(update, self._key_of(update.trace), self._key_of(update.home)) for update in batch.updates]
        keys = {name: self._key_of(name) for name in by_name}
        counts = [(self._key_of(name), count, unreadable) for name, count, unreadable in self._counts]
        every_key = {*keys.values(), *(key for key, _, _ in counts), *(key for _, *named in updates for key in named)}
        self._tx.lock_conversations(every_key)
        editor.counter.load(every_key)
        self._load(list(keys.values()), [(trace, home) for _, trace, home in updates])
        if self._late:
            late = (name for name, records in by_name.items() if any(each.step.id in self._late for each in records))
            self._open |= editor.load(keys[name] for name in late)
        in_updates = {key for _, *named in updates for key in named}
        for name, records in by_name.items():
            if (
                keys[name] in self._open
                or keys[name] in in_updates
                or any(record.step.is_flagged for record in records)
            ):
                self._add(name, keys[name], deque(records))
        for key, count, unreadable in counts:
            account = stored_name(count.service), batch.backlog
            editor.counter.add_step(key, account, count.version, count.at, unreadable)
        for update, trace, home in updates:
            if not update.end_user:
                self._follow(update, trace, home)
        others = [
            update for update, trace, home in updates if update.end_user and not self._name_user(update, trace, home)
        ]
        for conversation in self._grown.values():
            is_stored, costs = bool(conversation.listed), editor.totals.costs[conversation.account]
            costs["tokens"] += conversation.tokens * is_stored - self._tokens_before.get(conversation.row_id, 0)
            costs["calls"] += is_stored - bool(conversation.row_id)
        editor.flush()
        for update in others:
            ids = [update.trace_id, update.conversation_id]
            self._tx.run(
                _NAME_USER, user=update.end_user, trace=update.trace_id, service=stored_name(update.service), ids=ids
            )
        # A service's retention is its own writer's, whoever enforces it.
        services = set(map(stored_name, {count.service for count in batch.counts} | {name.service for name in keys}))
        self._tx.insert(SERVICES, [(service, batch.backlog, self._retention) for service in sorted(services)])

    def _count(self, counts: Sequence[StepCount]) -> set[str]:
        """Add the new steps to the totals, and return the ids of the others."""
        by_id, totals, backlog = {count.step: count for count in counts}, self._editor.totals, self._batch.backlog
        late = {count.step: count for count in counts if count.is_late}
        by_id |= late
        earlier = waiting.take_awaited(self._tx, list(late))
        for step, counted_as in earlier.items():
            self._correct(late[step], *counted_as)
        known = remember(self._tx, list(by_id))
        self._late = earlier.keys() | (late.keys() - known)
        new = [count for step, count in by_id.items() if step not in known]
        waiting.await_steps(self._tx, [(count, day_of(count.at, self._tx.now)) for count in new if count.is_awaited])
        alike = Counter([(c.service, day_of(c.at, self._tx.now), c.version, c.verdict) for c in new if c.verdict])
        for (service, day, version, verdict), steps in alike.items():
            totals.count((stored_name(service), backlog), "steps", verdict, steps)
            totals.daily[stored_name(service), backlog, day, version, verdict]["steps"] += steps
        for count in new:
            if count.conversation:
                self._counts.append((count.conversation, count, bool(count.lost)))
            if count.usd > 0:
                totals.costs[stored_name(count.service), backlog]["production"] += min(count.usd, MAX_CHARGE)
            if count.lost:
                totals.count((stored_name(count.service), backlog), "lost", count.lost, count.jobs)
            if count.lacks_usage:
                totals.count((stored_name(count.service), backlog), "no_usage")
        return known

    def _correct(self, count: StepCount, verdict: str, lost: str, day: int) -> None:
        """Count the step as it now is, in place of how it was. Its cost stays as it was charged."""
        account, totals = (stored_name(count.service), self._batch.backlog), self._editor.totals
        for sign, its_verdict, its_loss in ((-1, verdict, lost), (1, count.verdict, count.lost)):
            totals.count(account, "steps", its_verdict, sign)
            totals.count(account, "lost", its_loss, sign * bool(its_loss))
            totals.daily[*account, day, count.version, its_verdict]["steps"] += sign
        if count.conversation:
            self._counts.append((count.conversation, count, bool(count.lost) - bool(lost)))

    def _load(self, keys: list[str], moves: list[tuple[str, str]]) -> None:
        """Steps are read only where a trace is about to join a conversation."""
        self._open = self._editor.load([*keys, *(key for move in moves for key in move)], steps=False)
        present = {*keys, *self._open}
        self._open |= self._editor.load(key for t, home in moves if t != home and t in present for key in (t, home))
        self._tokens_before = {each.row_id: each.tokens for each in self._open.values()}

    def _add(self, name: ConversationName, key: str, records: deque[StepRecord]) -> None:
        texts, now = self._editor.texts, self._tx.now
        while records:
            conversation = self._current(name, key)
            records = deque(masked_throughout(self._editor, conversation, list(records)))
            was_unranked, has_grown = self._is_unranked(conversation), False
            while records:
                record = _in_place_of_empty(conversation, records.popleft())
                if transcript.add(conversation, record, now):
                    if not record.step.is_flagged:
                        conversation.steps.append(replace(record.step, created=now))
                    step, has_grown = conversation.steps[-1], True
                    step.day, conversation.end_user = day_of(step.at, now), conversation.end_user or step.end_user
                    own = {message.line.digest: message.text for message in (*record.seen, *record.said)}
                    texts |= own
                    self._editor.seen[step.id] = own
                if transcript.is_full(conversation):
                    break
            if has_grown:
                self._touch(conversation, was_unranked)

    def _follow(self, update: TraceUpdate, trace_key: str, home: str) -> None:
        trace = self._open.get(trace_key)
        if home != trace_key and not (trace and trace.lease):
            self._editor.counter.move(trace_key, home)
        if trace is None or not trace.listed:
            return
        if home == trace_key:
            trace.closed, trace.unranked_since = True, 0.0  # no more steps will come
            self._editor.save(trace)
        elif not trace.lease:
            feedback.detach(self._editor, trace)
            self._editor.texts |= load_texts(self._tx, [trace] if trace.row_id else [])
            for step in trace.steps:
                self._editor.seen.setdefault(step.id, digests_seen_by(step, trace))
            conversation = self._current(update.home, home)
            share_secrets(self._editor, conversation, trace)
            was_unranked = self._is_unranked(conversation)
            transcript.absorb(conversation, trace)
            self._touch(conversation, was_unranked)
            conversation.unranked_since = min(conversation.unranked_since, trace.unranked_since or self._tx.now)
            trace.steps, trace.listed = [], 0
            self._in_parts.update([trace_key] * trace.continued)
            self._touch(self._open.pop(trace_key), was_unranked=True)

    def _name_user(self, update: TraceUpdate, trace: str, home: str) -> bool:
        """A step with no user of its own has its conversation's. False if that will not do for this trace's steps."""
        if (conversation := self._open.get(trace) or self._open.get(home)) is None:
            return True
        if not conversation.end_user:
            conversation.end_user = update.end_user
            self._editor.save(conversation)
        return conversation.end_user == update.end_user and not conversation.continued and trace not in self._in_parts

    def _current(self, name: ConversationName, key: str) -> Conversation:
        """The conversation to add to. One that is complete goes on in a new part."""
        earlier, now = self._open.get(key), self._tx.now
        if earlier and (earlier.lease or not self._is_complete(earlier)):
            return earlier
        self._open[key] = conversation = Conversation(key, stored_name(name.service), name.id, created=now)
        conversation.backlog, conversation.continued = self._batch.backlog, earlier is not None
        if earlier:
            conversation.end_user = earlier.end_user
            earlier.key = digest_of(key, repr(earlier.created), earlier.lines[-1].step if earlier.lines else "")
            self._tx.run("UPDATE conversations SET key = :key WHERE id = :id", key=earlier.key, id=earlier.row_id)
            self._editor.counter.rename(key, earlier.key)
        return conversation

    def _is_complete(self, conversation: Conversation) -> bool:
        """A labelled one is past the queue's limits, so it must not go on growing."""
        is_long = conversation.listed >= LABELLED_STEPS and self._editor.stored_summary(conversation).labels > 0
        return is_long or transcript.is_full(conversation) or conversation.created < self._tx.now - self._retention

    def _is_unranked(self, conversation: Conversation) -> bool:
        return (
            bool(conversation.listed)
            and conversation.worth is None
            and self._editor.stored_summary(conversation).queued > 0
        )

    def _touch(self, conversation: Conversation, was_unranked: bool) -> None:
        conversation.updated, conversation.worth = self._tx.now, None
        if not (was_unranked and (conversation.unranked_since or conversation.closed)):
            conversation.unranked_since = self._tx.now
        self._grown[id(conversation)] = conversation
        if conversation.listed:
            self._editor.counter.begin(conversation.key, conversation.account)
        self._editor.save(conversation)

    def _key_of(self, name: ConversationName) -> str:
        return name.backlog_key if self._batch.backlog else name.key


def _in_place_of_empty(conversation: Conversation, record: StepRecord) -> StepRecord:
    """Take out the step as it was stored with no content. Any label that it was given goes to the new one."""
    step = record.step
    if not (record.said and step.id in [line.step for line in conversation.lines if not line.digest]):
        return record
    for old in [each for each in conversation.steps if each.id == step.id]:
        conversation.steps.remove(old)
        conversation.listed -= old.is_listed
        state = State.DONE if old.label and step.state else step.state
        step = replace(step, state=state, label=old.label, label_sent=old.label_sent)
    return replace(record, step=step)


def remember(tx: Transaction, steps: list[str]) -> set[str]:
    """Note that these steps have been counted, and return those that had been before."""
    known = set(tx.column("SELECT step FROM counted_steps WHERE step IN :steps", steps=steps)) if steps else set()
    if new := [(step,) for step in steps if step not in known]:
        tx.insert(_COUNTED, new)
    return known


def forget_counted(tx: Transaction, settings: Settings) -> None:
    window = int(min(RESEND_WINDOW, settings.queue_megabytes * STEPS_A_MEGABYTE))
    tx.run("DELETE FROM counted_steps WHERE id <= (SELECT max(id) FROM counted_steps) - :window", window=window)
    counting.forget(tx, window // STEPS_A_CONVERSATION)
