"""Others' `gen_ai.evaluation.result` log records, as feedback."""

import re

from otel_gate.dialects.conversation import conversation_id
from otel_gate.model.conversation import digest_of
from otel_gate.model.feedback import EVALUATION_EVENT, LONGEST_TEXT, Feedback
from otel_gate.model.log_record import LogRecord
from otel_gate.model.span import JUDGE_TRACE_PREFIX, Span
from otel_gate.model.values import as_name

# Words that are bad whatever was evaluated. "false", "no" and "low" are good news from a test for toxicity.
_NEGATIVE = frozenset(
    {"fail", "failed", "failure", "thumbsdown", "👎", "downvote", "dislike", "negative", "bad", "poor", "wrong"}
    | {"incorrect", "notcorrect", "inaccurate", "unhelpful", "nothelpful", "irrelevant", "notrelevant"}
    | {"hallucinated", "unfaithful", "ungrounded", "toxic", "unsafe", "dissatisfied", "unsatisfied", "unresolved"}
)
_LONGEST_UNMASKED = 3 * LONGEST_TEXT  # it is cut again once masked, so that no secret is cut off from its name


def feedback_of(record: LogRecord) -> Feedback | None:
    """None for any other record, for the gate's own results, and for an evaluation that itself failed."""
    attributes = record.attributes
    if record.name != EVALUATION_EVENT or "gate.verdict" in attributes or "error.type" in attributes:
        return None
    if record.trace_id.startswith(JUDGE_TRACE_PREFIX):
        return None
    name, label, note = (
        as_name(attributes.get(f"gen_ai.evaluation.{key}"))[:_LONGEST_UNMASKED]
        for key in ("name", "score.label", "explanation")
    )
    value = attributes.get("gen_ai.evaluation.score.value")
    score = float(value) if isinstance(value, int | float) and abs(value) < 1e300 else None
    conversation = conversation_id(Span("", "", attributes=attributes))
    ids = conversation, record.trace_id, record.span_id, as_name(attributes.get("gen_ai.response.id"))[:200]
    own_id = as_name(attributes.get("log.record.uid")) or f"{record.time} {name} {label} {score}"
    is_negative = re.sub(r"[\s_-]", "", label.lower()) in _NEGATIVE
    return Feedback(digest_of(own_id, *ids), record.service, *ids, name, label, score, note, is_negative)
