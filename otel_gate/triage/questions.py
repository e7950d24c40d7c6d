"""Replies that only ask the user for something. English only: any other reply is escalated."""

import re

from otel_gate.steps.step import Step
from otel_gate.steps.values import may_be_cut
from otel_gate.triage import grounding
from otel_gate.triage.history import since_last_reply, went_wrong

LONGEST_QUESTION = 600

_SENTENCES = re.compile(r"(?<=[.!?:])\s+|\n+").split
_REQUEST = re.compile(
    r"\b(?:please|kindly)\s+(?:\w+ )?(?:provide|confirm|share|tell|specify|give|send|enter|verify|clarify|choose|select)"
    r"|\b(?:could|can|would) you\b|\byou (?:can|may|could) (?:also |either )?(?:provide|share|give|tell)\b"
    r"|\bi(?:'ll| will|'d| would)? (?:first |also |just )?need (?:your|the|a few|some|more)\b"
).search
_COURTESY = re.compile(
    r"^(?:\w+[,!] )?(?:(?:to|before|in order to|once|first|for)\b[^,]*, )*(?:first, )?"
    r"(?:(?:hi|hello|sure|okay|ok|great|certainly|of course|absolutely|understood|got it|no problem|no worries"
    r"|you're welcome|you are welcome)\W*$|thank|(?:i'm |i am )?(?:so |very )?sorry (?:to hear|for|about)|i apologi[sz]e for"
    r"|i understand\b|let me know|let's|please let me know|if you\b|feel free"
    r"|i(?:'d|'ll|'m| would| will| am| can)? (?:be |certainly |definitely |gladly )?(?:happy|glad|help|assist|look|check)"
    r"|(?:i|we)(?:'ll| will)? (?:first |just |also )?(?:need|have) to\b|this (?:will|helps)\b)"
).search
# These words turn a courtesy or a question into a finding, a refusal or a report.
_ASSERTS = re.compile(
    r"\b(?:but|however|unfortunately|because|since|cannot|can't|couldn't|unable|not possible|only|already|been|found)\b"
).search
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)])(?:\s|$)").match


def only_asks(step: Step) -> bool:
    text = step.text
    if not text or len(text) > LONGEST_QUESTION or step.has_media or step.wants_json or step.span.dropped:
        return False
    lowered = text.lower().replace("\u2019", "'")
    if ("?" not in text and "please" not in lowered) or _ASSERTS(lowered):
        return False
    asked = False
    for sentence in filter(None, _SENTENCES(lowered.strip())):
        if sentence.endswith("?") or _REQUEST(sentence):
            asked = True
        elif not (_COURTESY(sentence) or (asked and (_LIST_ITEM(sentence) or len(sentence) < 12))):
            return False
    history = step.history
    if not asked or not history or may_be_cut(text, step.span):
        return False
    # A question that follows a failed call may be hiding the failure.
    if any(turn.role == "tool" and went_wrong(turn) for turn in since_last_reply(history)):
        return False
    return not grounding.ungrounded(grounding.values_in(text), history)
