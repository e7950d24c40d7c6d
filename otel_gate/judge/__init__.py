"""Typed decisions about a state, in one shape whichever model answers. See docs/decisions.md."""

from otel_gate.judge.answers import Answer, ChoiceAnswer, Explanation, Receipt, Reply, ScoreAnswer, YesNoAnswer
from otel_gate.judge.client import Judge
from otel_gate.judge.errors import DecisionOnly, FormatError, InvalidRequest, JudgeError, Refused, TooLong, Unavailable
from otel_gate.judge.flex import flex_tier
from otel_gate.judge.questions import Choice, Question, Score, YesNo, parse_questions

__all__ = [
    "Answer",
    "Choice",
    "ChoiceAnswer",
    "DecisionOnly",
    "Explanation",
    "FormatError",
    "InvalidRequest",
    "Judge",
    "JudgeError",
    "Question",
    "Receipt",
    "Refused",
    "Reply",
    "Score",
    "ScoreAnswer",
    "TooLong",
    "Unavailable",
    "YesNo",
    "YesNoAnswer",
    "flex_tier",
    "parse_questions",
]
