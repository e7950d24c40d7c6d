"""Masking each secret throughout its conversation, whichever process found it, and whenever.

A record's messages come with marks where the gate found a secret, and with the values. Here they get the conversation's
numbers. A digest is always that of the text as it is now masked, so lines are rewritten when a secret becomes known.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from msgspec.structs import astuple, replace

from otel_gate.conversations.identity import digest_of_message, has_secrets, tokens_of_message
from otel_gate.conversations.secrets import MAX_SECRETS, renumbered
from otel_gate.model.batch import Message, StepRecord
from otel_gate.model.conversation import Conversation, Line, StoredStep
from otel_gate.model.pacing import pause
from otel_gate.model.secrets import forms_of
from otel_gate.store import feedback
from otel_gate.store.conversations import load_texts
from otel_gate.store.editor import Editor, digests_seen_by
from otel_gate.store.secret_hashes import hashes_of, load_hashes, recognise, save_hashes

_Changes = dict[str, Message]  # by the digest that each had before


def masked_throughout(editor: Editor, conversation: Conversation, records: list[StepRecord]) -> list[StepRecord]:
    """Called before these records are added to the conversation, whose steps may not have been read."""
    if not (any(record.secrets for record in records) or _may_have_secrets(conversation)):
        return records
    known = dict.fromkeys(secret for record in records for secret in record.secrets)
    if not (hashes := load_hashes(editor, conversation)) and not known:
        return records
    messages = {message.line.digest: message for record in records for message in (*record.seen, *record.said)}
    stored = {line.digest for line in conversation.lines}
    unmasked = [message for digest, message in messages.items() if digest not in stored]
    forms = [form for secret in known for form in forms_of(secret.value)]
    secrets = recognise(hashes, forms, [message.text for message in unmasked])
    last = secrets.last
    secrets.learn(known, most=last)
    changes = _changes(unmasked, secrets.mask)
    if secrets.learn(known):
        save_hashes(editor, conversation, hashes_of(editor, secrets, after=last))
        earlier = {digest: message.line.digest for digest, message in changes.items()}
        changes = _changes(messages.values(), secrets.mask)
        # What a line's alias stands for is not stored, so only a record can show what it becomes.
        aliases = {earlier.get(digest, digest): message for digest, message in changes.items()}
        _rewrite(editor, conversation, _stored(editor, conversation), partial(secrets.mask, after=last), aliases)
    return [_masked_record(record, changes) for record in records] if changes else records


def share_secrets(editor: Editor, conversation: Conversation, trace: Conversation) -> None:
    """Called before the conversation absorbs the trace, so that each is masked by the other's secrets."""
    if not (_may_have_secrets(conversation) or _may_have_secrets(trace)):
        return
    hashes, own = load_hashes(editor, conversation), load_hashes(editor, trace)
    by_hash = {each.hash: each.number for each in hashes}
    numbers = {each.number: by_hash[each.hash] for each in own if each.hash in by_hash}
    last = max(by_hash.values(), default=0)
    new = sorted({each.number for each in own} - numbers.keys())
    numbers |= zip(new, range(last + 1, MAX_SECRETS + 1), strict=False)
    moved = [each._replace(number=numbers[each.number]) for each in own if each.number in numbers]
    save_hashes(editor, conversation, moved)
    at_home, in_trace = _stored(editor, conversation), _stored(editor, trace)
    secrets = recognise(hashes + moved, (), [message.text for message in at_home + in_trace])
    _rewrite(editor, conversation, at_home, partial(secrets.mask, after=last), {})
    _rewrite(editor, trace, in_trace, lambda text: secrets.mask(renumbered(text, numbers)), {})


def _may_have_secrets(conversation: Conversation) -> bool:
    return conversation.continued or has_secrets(conversation.lines)


def _stored(editor: Editor, conversation: Conversation) -> list[Message]:
    """With those that this transaction has added."""
    texts = load_texts(editor.tx, [conversation] if conversation.lines else [])
    lines = {line.digest: line for line in conversation.lines}
    return [Message(line, text) for key, line in lines.items() if (text := texts.get(key) or editor.texts.get(key))]


def _changes(messages: Iterable[Message], mask: Callable[[str], str]) -> _Changes:
    changes = {}
    for message in messages:
        pause()
        if (text := mask(message.text)) != message.text:
            role, tool = message.line.role, message.line.tool
            tokens = tokens_of_message(tool, text, is_json=role in ("call", "result", "note") and text[:2] == '{"')
            line = replace(message.line, digest=digest_of_message(role, tool, text), tokens=tokens)
            changes[message.line.digest] = Message(line, text)
    return changes


def _rewrite(
    editor: Editor, conversation: Conversation, stored: list[Message], mask: Callable[[str], str], aliases: _Changes
) -> None:
    """The editor deletes the messages that no line has any more, and the search words with them."""
    if not conversation.lines:
        return
    rewritten = _changes(stored, mask)
    changes = aliases | rewritten
    _read_steps(editor, conversation)
    editor.texts |= {message.line.digest: message.text for message in changes.values()}
    for place, line in enumerate(conversation.lines):
        # Another way to write a message that held a secret most likely holds it too, and its digest would confirm it.
        is_stale = line.digest in rewritten and line.alias not in changes
        conversation.lines[place] = _masked_line(replace(line, alias="") if is_stale else line, changes)
    for step in conversation.steps:
        if not changes.keys().isdisjoint(seen := editor.seen.get(step.id, ())):
            editor.seen[step.id] = [_renamed(digest, changes) for digest in seen]
        if rewritten:
            step.asked = ""  # a hash of the evidence
        _mask_remarks(step, mask)
    feedback.mask(editor.tx, conversation.row_id, mask)
    editor.save(conversation)


def _read_steps(editor: Editor, conversation: Conversation) -> None:
    """And what each saw, since a rewritten message gets a new number."""
    if conversation.row_id:
        stored, at_hand = editor.load([conversation.key])[conversation.key], {step.id for step in conversation.steps}
        conversation.steps[:0] = [step for step in stored.steps if step.id not in at_hand]
        for step in stored.steps:
            editor.seen.setdefault(step.id, digests_seen_by(step, stored))


def _mask_remarks(step: StoredStep, mask: Callable[[str], str]) -> None:
    step.last_error = step.last_error and mask(step.last_error)
    for result in step.results:
        result.explanation = result.explanation and mask(result.explanation)
        result.error, result.notes = result.error and mask(result.error), [*map(mask, result.notes)]
    for finding in step.findings:
        finding.what = mask(finding.what)
    if step.label:
        step.label.note = mask(step.label.note)


def _masked_record(record: StepRecord, changes: _Changes) -> StepRecord:
    def masked(message: Message) -> Message:
        return Message(_masked_line(message.line, changes), changes.get(message.line.digest, message).text)

    seen, said = [*map(masked, record.seen)], [*map(masked, record.said)]
    return replace(record, seen=seen, said=said, quotes=_renamed(tuple(record.quotes), changes))


def _masked_line(line: Line, changes: _Changes) -> Line:
    """Any of its fields may hold digests."""
    renamed = Line(*[_renamed(value, changes) for value in astuple(line)])
    return replace(renamed, tokens=changes[line.digest].line.tokens) if line.digest in changes else renamed


def _renamed(value: Any, changes: Mapping[str, Message]) -> Any:
    if type(value) is tuple:
        return tuple(_renamed(each, changes) for each in value)
    return changes[value].line.digest if type(value) is str and value in changes else value
