"""What a judge needs to know about one step: the instructions, the task, the step, and where its values came from."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from otel_gate.evidence.context import NOT_RECORDED, Context, history_for
from otel_gate.evidence.excerpts import clip, excerpt
from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.tools import READ_ONLY
from otel_gate.model.values import as_text
from otel_gate.settings import Settings
from otel_gate.triage import grounding
from otel_gate.triage.effects import effect_of_call
from otel_gate.triage.history import exchanges, went_wrong

# In characters. Together they keep a job's evidence under about 40,000.
MAX_INSTRUCTIONS = 16_000
MAX_TASK = 4_000
MAX_STEP = 8_000
MAX_HISTORY = 12_000
_MESSAGE = 1_000
_RESULT = 4_000
_ARGUMENTS = 500
_CUT_MARK = 12  # one may stand before each entry of the history

_MEDIA = "[cut: a part that is not text]"


class Evidence:
    def __init__(self, settings: Settings, mask: Callable[[str], str]) -> None:
        self._settings, self._mask = settings, mask
        self._preambles: dict[tuple[str, str], int] = {}
        self._instructions = lru_cache(maxsize=16)(lambda text: clip(mask(text), MAX_INSTRUCTIONS))

    def of(self, step: Step, context: Context | None) -> dict[str, Any]:
        history = history_for(step, context)
        evidence: dict[str, Any] = {}
        if instructions := "\n\n".join([turn.text for turn in history if turn.role == "system"]):
            evidence["instructions"] = self._instructions(instructions)
        turns = [turn for turn in history if turn.role != "system"]
        values = [grounding.plain(value) for value in cited_values(step)]
        if turns and turns[0].role == "user":
            evidence["task"] = task = clip(self._text(turns[0]), MAX_TASK)
            values = [value for value in values if value not in task]
            if not any(value in turns[0].text for value in values) or len(turns[0].text) <= MAX_TASK:
                del turns[0]  # otherwise the history shows the cited parts that were cut
        if turns:
            evidence["history"] = self._history(turns, values, step)
        evidence["step"] = self._step(step)
        return evidence

    def least_size(self, step: Step, agent: Step | None) -> int:
        """A floor on the size of a step's evidence, without building it: its agent's instructions and its own text.

        The instructions are measured once for each service and model.
        """
        own = min(len(step.text or step.result or ""), MAX_STEP // 2)
        if agent is None:
            return own
        key = (agent.span.service, agent.model)
        if key not in self._preambles and len(self._preambles) < 1000 and (history := agent.history):
            self._preambles[key] = min(
                sum(len(turn.text) for turn in history if turn.role == "system"), MAX_INSTRUCTIONS
            )
        return own + self._preambles.get(key, 0)

    def _step(self, step: Step) -> dict[str, Any]:
        shown: dict[str, Any] = {}
        if step.kind == "model":
            if step.text is None:
                shown["output"] = NOT_RECORDED
            elif step.text or step.has_media or not step.calls:
                shown["says"] = clip(self._text(step), MAX_STEP // (2 if step.calls else 1))
            if step.calls:
                calls = step.calls[:20]
                shown["calls"] = [self._call(call, MAX_STEP // 2 // len(calls)) for call in calls]
                shown["calls"] += [f"[cut {len(step.calls) - 20} calls]"] * (len(step.calls) > 20)
        elif step.kind != "declared":
            shown = self._call(Call(step.tool or step.span.name, step.arguments), MAX_STEP // 4)
            shown["result"] = NOT_RECORDED if step.result is None else self._value(step.result, MAX_STEP // 2)
        if facts := step.facts:
            for name in ("claimed_tool", "called_tools", "status", "output"):
                if (value := getattr(facts, name)) is not None and value is not ...:
                    shown[name] = self._value(value, MAX_STEP // 2 if name == "output" else _ARGUMENTS)
        if step.error is not None:
            shown["error"] = clip(self._mask(step.span.status_message or step.error or "unnamed"), _ARGUMENTS)
        return shown

    def _history(self, turns: list[Turn], values: list[str], step: Step) -> list[Any]:
        asked_for = {id(result): call for call, result in exchanges(turns)}

        def may_have_written(result: Turn) -> bool:
            call = asked_for.get(id(result))
            return call is not None and effect_of_call(call, None, self._settings) not in READ_ONLY

        chosen = _chosen(turns, values, may_have_written, acts=bool(step.calls))
        entries: dict[int, Any] = {}
        room = MAX_HISTORY
        # When room runs out, the oldest go, and first those that the step does not cite.
        for index in sorted(chosen, key=lambda at: (bool(chosen[at]) or at >= len(turns) - 2, at), reverse=True):
            turn, cited = turns[index], chosen[index]
            text = self._text(turn)
            if turn.role == "tool":
                entry = self._call(call, _ARGUMENTS) if (call := asked_for.get(id(turn))) else {}
                limit = _RESULT if cited or index == len(turns) - 1 else _ARGUMENTS
                entry["error" if turn.failed else "result"] = excerpt(text, cited, limit) if len(text) > 200 else text
            else:
                entry = {turn.role[:20]: excerpt(text, cited, _MESSAGE) if len(text) > _MESSAGE else text}
            if (room := room - len(as_text(entry)) - _CUT_MARK) < 0:
                break
            entries[index] = entry
        selected: list[Any] = []
        skipped = 0
        for index, turn in enumerate(turns):
            if index in entries:
                selected += [f"[cut {skipped}]"] * bool(skipped) + [entries[index]]
                skipped = 0
            elif turn.text or not turn.calls:  # a call is shown with its result
                skipped += 1
        return selected + [f"[cut {skipped}]"] * bool(skipped)

    def _text(self, message: Turn | Step) -> str:
        return self._mask(message.text or "") + _MEDIA * message.has_media

    def _call(self, call: Call, limit: int) -> dict[str, Any]:
        arguments = NOT_RECORDED if call.arguments is None else self._value(call.arguments, limit)
        return {"tool": clip(self._mask(call.name), 100), "arguments": arguments}

    def _value(self, value: Any, limit: int) -> Any:
        return excerpt(self._mask(as_text(value)), (), limit)


def cited_values(step: Step) -> list[str]:
    given = [call.arguments for call in step.calls] if step.kind == "model" else step.arguments
    return grounding.values_in(step.text or "") + (grounding.values_of(given) if given else [])


def _chosen(
    turns: list[Turn], values: list[str], may_have_written: Callable[[Turn], bool], *, acts: bool
) -> dict[int, list[str]]:
    """The turns to show, each with the cited values that it holds."""
    chosen: dict[int, list[str]] = {}
    unplaced = values
    replied = heard_user = False
    for index in range(len(turns) - 1, -1, -1):
        turn = turns[index]
        if turn.role == "assistant":
            replied = True
            # What the user agreed to, when they were asked before an action.
            if acts and turn.text and index + 1 in chosen and index >= len(turns) - 2:
                chosen[index] = []
            continue
        held = [value for value in unplaced if value in turn.text]
        if turn.role == "user":
            wanted, heard_user = acts or not heard_user, True
        else:
            # An answer reports on what was done since the user last spoke.
            wanted = not replied or (not heard_user and (went_wrong(turn) or (not acts and may_have_written(turn))))
        if held or wanted:
            chosen[index] = held
            unplaced = [value for value in unplaced if value not in held]
    return chosen
