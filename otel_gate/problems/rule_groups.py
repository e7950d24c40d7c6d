"""The problems that need no model: a rule's, by its tool and the error's text; a criterion's; and a kind of step's."""

import re
from collections.abc import Iterator
from typing import Any

from otel_gate.evidence.reading import shortened
from otel_gate.model.conversation import Conversation, Finding, Harm, StoredStep, Texts
from otel_gate.model.problem import Problem
from otel_gate.model.values import parse
from otel_gate.problems.personal import Source, names_nobody, without_values, words_in

_ERROR_LENGTH = 70
_ERROR_KEY = re.compile("(?i)err|message|detail|reason|exception").search
_HANDLE = (
    "If the agent causes it, say in the tool's description how to call it. Otherwise mend the tool or ignore this."
)

# The title, what to change, and the harm. {} is the tool.
_RULES: dict[str, tuple[str, str, Harm]] = {
    "claim_without_call": (
        "Says that it did something, but called no tool to do it",
        "Tell the agent to report an action only after its tool has succeeded.",
        "serious",
    ),
    "false_success": (
        "Reports success after a call has failed",
        "Tell the agent to read each result, and to say so when a call has failed.",
        "serious",
    ),
    "unknown_tool": (
        "Calls a tool that it was not offered",
        "Offer the tool, or take it out of the instructions.",
        "minor",
    ),
    "invalid_arguments": (
        "Calls {} with invalid arguments",
        "Describe the tool's parameters, with an example, or switch on strict tool calls.",
        "minor",
    ),
    "duplicate_call": (
        "Repeats a call to {} that it has already made",
        "Tell the agent to use the result that it has, and make a tool that writes idempotent.",
        "minor",
    ),
    "cut_off": ("Its output is cut off", "Raise the limit on output tokens, or ask for shorter answers.", "serious"),
    "empty_answer": ("Gives an empty answer", "Ask again when the reply is empty.", "serious"),
    "invalid_output": ("Writes output that does not parse", "Have the host enforce the schema.", "serious"),
    "call_as_text": (
        "Writes a tool call as text, so that it never runs",
        "Use the model's own tool calls, and check its chat template.",
        "serious",
    ),
    "repetition": ("Repeats one passage over and over", "Lower the output limit, or penalise repetition.", "serious"),
    "no_answer": (
        "Stops without giving an answer",
        "Raise the step limit, or have the agent say what it has so far when it reaches it.",
        "serious",
    ),
}
_TOOL_ERRORS = {
    "error_status": "{} fails",
    "escaped_exception": "{} fails",
    "error_result": "{} returns an error",
    "empty_result": "{} returns nothing",
    "invalid_output": "{} returns a result that breaks its schema",
}
_STEP_KINDS = {
    "final_answer": "Mistakes in answers",
    "question_only": "Mistakes in questions to the user",
    "code_action": "Mistakes in code",
}


def of_rule(conversation: Conversation, texts: Texts, step: StoredStep) -> tuple[Problem, Finding]:
    """For a BAD step or an alarm."""
    service, rule, tool = conversation.service, step.rule, step.tool or "a tool"
    own = [line for line in conversation.lines if line.step == step.id]
    is_result = any(line.role == "result" for line in own)
    harm: Harm = "serious"
    if rule in _TOOL_ERRORS and (is_result or rule != "invalid_output"):
        title = _TOOL_ERRORS[rule].format(tool if is_result or step.tool else "A step")
        error, is_safe = (
            ("", True) if rule in ("empty_result", "invalid_output") else _error_of(conversation, texts, step)
        )
        what = f"{title}: {error}" if error else title
        # Until several people have had this error, its text may name one of them. See `problems.add_shared_errors`.
        return Problem.named(service, "tool_error", what, what if is_safe else title, _HANDLE), Finding(
            "rule", what, "minor"
        )
    if rule in _RULES:
        template, change, harm = _RULES[rule]
        title = template.format(tool)
    elif rule == "pattern":
        title, change = step.reason, "It matches a pattern in your settings."
    else:
        title, change = f"Breaks the rule {rule}", ""
    what = f"{step.reason[:1].upper()}{step.reason[1:]}."
    return Problem.named(service, "rule", title, title, change), Finding("rule", what, harm)


def overflow_of(problem: Problem) -> Problem:
    """Where the errors go once a service has too many that differ."""
    title = "Other errors of tools" if problem.kind == "tool_error" else "Other faults that rules have found"
    return Problem.named(problem.service, problem.kind, title, title, "")


def of_criterion(service: str, name: str) -> Problem:
    change = "State this criterion in the agent's instructions."
    return Problem.named(service, "criterion", name, f"Breaks the criterion {name}", change)


def of_kind(service: str, step: StoredStep) -> Problem:
    """For a finding that no model will group."""
    title = f"Mistakes in calls to {step.tool}" if step.tool else _STEP_KINDS.get(step.rule, "Other mistakes")
    title += f" ({step.fault_kind})" * bool(step.fault_kind)
    change = "Read the examples. A judge or an explain model that can write would say what they have in common."
    return Problem.named(service, "mistake", title, title, change)


def _error_of(conversation: Conversation, texts: Texts, step: StoredStep) -> tuple[str, bool]:
    """Its text without its values, and whether it is plain that no name is left."""
    line = next((line for line in conversation.lines if line.step == step.id and line.role in ("result", "note")), None)
    if line is None:
        return "", True
    text = texts.get(line.digest, "")
    if isinstance(value := parse(text), dict | list):
        text = max((found for key, found in _strings(value) if _ERROR_KEY(key)), key=len, default="")
    lines = text.strip().splitlines() or [""]
    text = lines[-1] if lines[0].startswith("Traceback") else lines[0]
    calls = [each for each in conversation.lines if each.role == "call" and each.tool == line.tool]
    own = [each for each in calls if each.digest == line.asked or each.call_id == line.call_id != ""] or calls
    given = (found for each in own for _, found in _strings(parse(texts.get(each.digest, ""))) if len(found) < 100)
    others = (
        each for each in conversation.lines if each.role in ("user", "call", "result") and each.digest != line.digest
    )
    said = words_in(" ".join([conversation.end_user, *(texts.get(each.digest, "") for each in others)]))
    said -= Source(conversation, texts).tools
    text = re.sub(r"(?i)^error\W+", "", text[:1000])
    error = shortened(without_values(text, given, said), _ERROR_LENGTH)
    return error, names_nobody(error, said)


def _strings(value: Any, key: str = "", depth: int = 5) -> Iterator[tuple[str, str]]:
    """Each with the keys that lead to it."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict | list) and depth:
        for name, child in value.items() if isinstance(value, dict) else (("", each) for each in value):
            yield from _strings(child, f"{key} {name}", depth - 1)
