"""Replies that only ask the user for something. English only: any other reply is escalated."""

import re

from otel_gate.model.step import Step
from otel_gate.model.tools import DATA
from otel_gate.model.values import may_be_cut
from otel_gate.triage import grounding
from otel_gate.triage.history import fresh_results
from otel_gate.triage.results import outcome_of

LONGEST_QUESTION = 600

_SENTENCES = re.compile(r"\s(?:(?<=[^\d][.!?]\s)|(?<=\d\d[.!?]\s)|(?<=\n)|\s*\n)\s*").split  # "1. " opens a list item
# Each sentence must be a question, a request or a courtesy from its first word, after a lead-in such as these.
# A name is a lead-in ("Ahmed, "), but a report is not ("Cancelled, ").
_LEAD_IN = (
    r"(?:(?:of course|for example|\w++(?<![^m]ed)(?<!done))[,!] )?"
    r"(?:(?:to|before|in order to|once|first|for|if|just to)\b[^,]*, )*"
    r"(?:and |or |so )?"
)
_QUESTION = re.compile(
    rf"{_LEAD_IN}(?:wh(?:at|ich|ere|en|o|ose|y)|how|is|are|was|were|do|does|did|can|could|would|will|may|shall|should"
    r"|have|has|anything)\b.*\?$"
).match
_REQUEST = re.compile(
    rf"{_LEAD_IN}(?:(?:please|kindly|(?:could|can|would) you|you (?:can|may|could)) (?:\w+ )?"
    r"(?:provide|confirm|share|tell|specify|give|send|enter|verify|clarify|choose|select)"
    r"|i(?:'ll| will|'d| would)? (?:first |also |just )?need (?:your|the|a few|some|more))\b"
).match
_OPENINGS = (
    r"(?:hi|hello|sure|okay|ok|great|certainly|of course|absolutely|understood|got it|no problem|no worries)\W*$",
    r"thank(?:s| you)(?: for [^,]*|, \w+(?: \w+)?)?\W*$",
    r"(?:i'm |i am )?(?:so |very )?sorry (?:to hear|for)|i apologi[sz]e for|i understand\b",
    r"(?:please )?let(?: me|'s)\b|feel free|this (?:will (?:help|allow|let)|helps)\b",
    r"if you[^,]*, (?:i can|we can|you can|please|just)\b",
    r"i(?:'d|'ll|'m| would| will| am| can)? (?:be |certainly |definitely |gladly |here to )?"
    r"(?:happy|glad|help|assist|look|check)\b",
    r"(?:i|we)(?:'ll| will)? (?:first |just |also )?(?:need|have) to\b",
)
_COURTESY = re.compile(rf"{_LEAD_IN}(?:{'|'.join(_OPENINGS)})").match
# Says only that the lookup just made worked, which its result shows.
_ACKNOWLEDGES = re.compile(
    r"i(?:'ve| have)? (?:now |successfully )?(?:found|located|retrieved|verified|authenticated)"
    r" your \w+(?: details)?\W$"
).match
# These words turn a courtesy or a question into a finding, a refusal or a report.
_ASSERTS = re.compile(
    r"\b(?:(?:but|however)(?!,? (?:first|before|i need|i'll need))|unfortunately|because|since|cannot|can't|couldn't"
    r"|unable|not possible|only|already|been|did you know|now that|for your information|tell you that"
    r"|(?:is|are|was|were) (?:now )?(?:approved|denied|waived|closed|free|sold out|cancell?ed|refunded|booked|sent))\b"
).search
_SUMS = re.compile(r"(?<=[$€£])\d+|\d+(?=%)").findall  # too short to count as values elsewhere
_LIST_ITEM = re.compile(r"(?:[-*•]|\d+[.)])(?:\s|$)").match


def only_asks(step: Step) -> bool:
    text = step.text
    if not text or len(text) > LONGEST_QUESTION or step.has_media or step.wants_json or step.span.dropped:
        return False
    lowered = text.lower().replace("\u2019", "'")
    if ("?" not in text and "please" not in lowered) or not (history := step.history):
        return False
    results = fresh_results(history)
    looked_up = bool(results) and not any(turn.text == "[]" or "false" in turn.text.lower() for turn in results)
    asked = False
    for sentence in filter(None, _SENTENCES(lowered.strip())):
        if _QUESTION(sentence) or _REQUEST(sentence):
            asked = True
        elif not (_COURTESY(sentence) or (asked and _LIST_ITEM(sentence)) or (looked_up and _ACKNOWLEDGES(sentence))):
            return False
    if not asked or _ASSERTS(lowered):
        return False
    # A question that follows a failed or empty call may be hiding it.
    if any(turn.failed or outcome_of(turn.text) is not DATA for turn in results):
        return False
    values = grounding.values_in(text) + _SUMS(text)
    return not may_be_cut(text, step.span) and not grounding.ungrounded(values, history)
