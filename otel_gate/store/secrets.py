"""Masking a secret in the rest of its conversation."""

from otel_gate.model.batch import StepRecord
from otel_gate.model.conversation import Conversation
from otel_gate.store.editor import Editor


def masked_throughout(editor: Editor, conversation: Conversation, records: list[StepRecord]) -> list[StepRecord]:
    """Called before these records are added to the conversation, whose steps may not have been read."""
    return records
