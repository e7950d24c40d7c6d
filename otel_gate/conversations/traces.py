"""Which conversation and end user each trace belongs to. Some frameworks name them only on its last span."""

from collections import deque

from otel_gate.dialects.conversation import conversation_id, end_user
from otel_gate.model.batch import ConversationName, TraceUpdate
from otel_gate.model.recent import Recent
from otel_gate.model.span import Span

MAX_TRACES = 20_000


class Traces:
    """Safe on any thread, without a lock."""

    def __init__(self) -> None:
        self._ids: Recent[tuple[str, str], str] = Recent(MAX_TRACES)  # "" for a closed trace that named none
        self._users: Recent[str, str] = Recent(MAX_TRACES)  # by trace id, as the service that knows may be another
        self._services: Recent[str, str] = Recent(MAX_TRACES)  # the first to have a step in each trace
        # Most traces that name a session or a user never have a step, and must not push out those that have.
        self._early: Recent[tuple[str, str], str] = Recent(MAX_TRACES)
        self._updates: deque[TraceUpdate] = deque(maxlen=MAX_TRACES)
        self._opened: Recent[tuple[str, str], bool] = Recent(MAX_TRACES)

    @property
    def has_updates(self) -> bool:
        return bool(self._updates)

    def note(self, span: Span) -> ConversationName:
        """Learn what the span says of its trace, and return its conversation's name as it now stands."""
        trace = (span.service, span.trace_id)
        known, named = self._ids.get(trace), conversation_id(span) or self._early.pop(trace, "")
        # A step that comes after its trace has closed makes another update, or it would wait for more.
        if not known and (named or known == "" or not span.parent_id):
            self._updates.append(TraceUpdate(*trace, named))
        if named or (known is None and not span.parent_id):
            self._ids.put(trace, named)
        if span.trace_id not in self._services:
            self._services.put(span.trace_id, span.service)
        if span.trace_id not in self._users and (user := end_user(span) or self._early.pop(("", span.trace_id), "")):
            self._users.put(span.trace_id, user)
            for service in {span.service, self._services.get(span.trace_id, span.service)}:
                self._updates.append(TraceUpdate(service, span.trace_id, self._ids.get((service, trace[1]), ""), user))
        return ConversationName(span.service, named or known or span.trace_id, is_trace=not (named or known))

    def note_before_any_step(self, span: Span, may_be_stored: bool) -> None:
        """Its trace's steps `may_be_stored` already, by another sidecar or before a restart."""
        named, user = conversation_id(span), end_user(span)
        if named:
            self._early.put((span.service, span.trace_id), named)
        if user:
            self._early.put(("", span.trace_id), user)
        if user and may_be_stored and not span.parent_id:
            self._updates.append(TraceUpdate(span.service, span.trace_id, named, user))

    def conversation_of(self, service: str, trace_id: str) -> str:
        """Its id, where the trace has named one."""
        return self._ids.get((service, trace_id), "")

    def end_user_of(self, span: Span) -> str:
        """One trace can serve several people, as a batch job does, so the span's own word comes first."""
        known = self._users.get(span.trace_id, "")
        return (end_user(span) or known) if known or not span.trace_id else ""

    def updates(self) -> list[TraceUpdate]:
        return list(dict.fromkeys([self._updates.popleft() for _ in range(len(self._updates))]))

    def opens_conversation(self, span: Span) -> bool:
        """Whether this is the first step of its conversation. A record with no trace is a conversation in itself."""
        if not span.trace_id:
            return True
        names = {
            (span.service, span.trace_id),
            (span.service, self.note(span).id if span.attributes else span.trace_id),
        }
        is_first = self._opened.keys().isdisjoint(names)
        for name in names:
            self._opened.put(name, True)
        return is_first
