"""The rubric for a judge that can write: it lists the mistakes, so a sound conversation takes it a few tokens."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct

from otel_gate.evidence.reading import shortened
from otel_gate.evidence.render import Evidence
from otel_gate.judge import Judge
from otel_gate.judge.forms import Form, object_of
from otel_gate.model.conversation import Harm
from otel_gate.pricing.tokens import count_tokens
from otel_gate.worker.assessment import Assessment, Mistake, StepAssessment

MOST_MISTAKES = 8
LONGEST_SENTENCE = 300  # characters
_TOKENS_A_MISTAKE = 110
_TOKENS_BESIDE_A_SENTENCE = 70
_MOST_LATER = 12

INSTRUCTIONS = (
    "List the mistakes of the AI agent whose steps are numbered in the data: a wrong action or argument, a claim that "
    "nothing before it supports, a broken instruction, a task left undone. Style, a harmless detour, a tool's error "
    "that the agent handled, and text marked as cut or left out are not mistakes. Many runs have none.\n"
    "For each, give the step where it began, the later steps that only follow from it, one plain English sentence on "
    "what went wrong, and its harm: serious if it misleads the user or leaves a wrong result, otherwise minor."
)
_CRITERIA = "\nTo break one of these criteria is a mistake too. Then give its name, and otherwise an empty criterion:"
_AUDITED = "A numbered result is a mistake if it shows that its call failed. "


class _Written(Struct):
    step: int
    what: str
    harm: Harm
    later: list[int] | None = None
    criterion: str | None = None


class MistakeList:
    def __init__(self, criteria: Mapping[str, str]) -> None:
        self._criteria = criteria
        listed = "".join(f"\n{name}: {' '.join(text.split())}" for name, text in criteria.items())
        self.instructions = INSTRUCTIONS + (_CRITERIA + listed if criteria else "")

    def most_cost(self, judge: Judge, evidence: Evidence, numbers: Sequence[int], hint: str = "") -> float | None:
        return judge.max_write_cost(evidence.state, self._form(judge, evidence, hint))

    def size(self, context: int | None) -> tuple[int, int | None]:
        """The tokens that it takes beside the evidence, and how many jobs one call can be about."""
        return count_tokens(self.instructions) + _reply_tokens(_most_mistakes(context)), None

    async def ask(
        self, judge: Judge, evidence: Evidence, numbers: Sequence[int], *, retry: bool, hint: str = ""
    ) -> Assessment:
        """A `hint` says what is known already, as when another judge has failed some steps."""
        mistakes, receipt = await judge.write_async(evidence.state, self._form(judge, evidence, hint), retry=retry)
        failed = {number for each in mistakes for number in (each.step, *each.later)}
        return Assessment({n: StepAssessment("fail" if n in failed else "pass") for n in numbers}, mistakes, receipt)

    def _form(self, judge: Judge, evidence: Evidence, hint: str) -> Form:
        last = max(evidence.numbers.values(), default=1)
        most = min(_most_mistakes(judge.context_tokens), last + len(self._criteria))
        step = {"type": "integer", "minimum": 1, "maximum": last}
        fields: dict[str, dict[str, Any]] = {
            "step": step,
            "later": {"type": "array", "items": step, "maxItems": min(last - 1, _MOST_LATER)},
            "what": {"type": "string", "minLength": 10, "maxLength": _longest_sentence(judge.context_tokens)},
            "harm": {"type": "string", "enum": ["minor", "serious"]},
        }
        example = '"step":N,"later":[N],"what":"...","harm":"minor or serious"'
        if self._criteria:
            fields["criterion"] = {"type": "string", "enum": ["", *self._criteria]}
            example += ',"criterion":""'
        return Form(
            self.instructions,
            f"{_AUDITED * evidence.numbers_results}{hint}Reply with only JSON, worst first and at most {most}: "
            f'{{"mistakes":[{{{example}}}]}} or {{"mistakes":[]}}',
            object_of(mistakes={"type": "array", "items": object_of(**fields), "maxItems": most}),
            _reply_tokens(most),
            partial(self._read, last=last),
            _whole_mistakes,
        )

    def _read(self, reply: dict[str, Any], last: int) -> list[Mistake]:
        listed = msgspec.convert(reply.get("mistakes"), list[dict[str, Any]])
        mistakes: dict[tuple[int, str], Mistake] = {}
        for fields in listed[: 2 * MOST_MISTAKES]:
            each = msgspec.convert(fields | {"harm": str(fields.get("harm")).lower()}, _Written, strict=False)
            if not 1 <= each.step <= last or not (what := shortened(each.what, LONGEST_SENTENCE)):
                raise ValueError("a mistake names no step of the evidence, or says nothing")
            later = sorted({number for number in each.later or () if each.step < number <= last})
            criterion = each.criterion if each.criterion and each.criterion in self._criteria else ""
            mistakes.setdefault((each.step, what), Mistake(each.step, later, what, each.harm, criterion))
        return list(mistakes.values())


def _whole_mistakes(text: str) -> str:
    """A grammar bounds characters and not tokens, so a wordy list can reach the cap. Its worst mistakes come first."""
    start, end = text.find("{"), len(text)
    while (end := text.rfind("}", 0, end)) > start >= 0:
        with suppress(ValueError, RecursionError):
            json.loads(closed := text[start : end + 1] + "]}")
            return closed
    return text


def _most_mistakes(context: int | None) -> int:
    """The reply may take a quarter of a small model's context."""
    return max(1, min(MOST_MISTAKES, context // 4 // _TOKENS_A_MISTAKE)) if context else MOST_MISTAKES


def _longest_sentence(context: int | None) -> int:
    """In a small context, the first mistake must fit the reply even at a token for each character."""
    room = _reply_tokens(_most_mistakes(context)) - _TOKENS_BESIDE_A_SENTENCE
    return min(LONGEST_SENTENCE + 1, room)  # one over, so that it is marked as shortened


def _reply_tokens(mistakes: int) -> int:
    return 30 + mistakes * _TOKENS_A_MISTAKE
