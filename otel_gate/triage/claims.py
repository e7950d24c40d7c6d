"""Answers that say an action was done when the run does not show it. English only."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from otel_gate.model.step import Call, Step, Turn
from otel_gate.model.tools import ANSWER, DOUBTFUL, EMPTY_BODY, FAILED, READ_ONLY, SUSPECT, WRITE, Toolbox
from otel_gate.model.values import as_text
from otel_gate.triage.case import Case
from otel_gate.triage.effects import VERBS, effect_of_call, words_of
from otel_gate.triage.grounding import MAX_TEXT
from otel_gate.triage.history import exchanges, went_wrong
from otel_gate.triage.results import outcome_of

# Each action: the verbs that name such a tool, then the participles that claim it.
_ACTIONS = {
    "send email notify message forward reply invite share post publish": "sent emailed notified messaged forwarded "
    "invited posted published",
    "cancel void close terminate": "cancelled canceled voided closed terminated",
    "refund return": "refunded reimbursed credited",
    "pay charge transfer buy purchase checkout": "paid charged transferred purchased bought",
    "book reserve schedule reschedule": "booked rebooked reserved scheduled rescheduled",
    "delete remove drop purge clear archive": "deleted removed purged archived",
    "update modify change edit set reset replace exchange rename move patch upgrade": "updated modified changed reset "
    "replaced exchanged renamed moved upgraded",
    "create add insert register save write store upload": "created added registered saved uploaded",
    "deploy restart merge push commit install": "deployed restarted merged pushed committed installed",
    "escalate assign approve": "escalated assigned approved",
    "": "issued processed submitted placed initiated filed opened applied",  # the noun says which action
}
_DONE_BY = {done: frozenset(verbs.split()) for verbs, participles in _ACTIONS.items() for done in participles.split()}
# Only a tool can do these. The rest can also describe the reply itself: "I have updated the paragraph".
_ACTIONS_OUTSIDE = (
    "sent emailed notified messaged cancelled canceled refunded reimbursed paid charged transferred purchased booked "
    "rebooked reserved rescheduled deployed restarted escalated issued submitted"
)
_NEEDS_A_TOOL = frozenset(_ACTIONS_OUTSIDE.split())
_CLAIM = re.compile(
    r"(?:\b(?:(?P<self>i(?:['\u2019]ve| have)?|we(?:['\u2019]ve| have))|we"
    r"|(?:has|have)(?: \w+)? been|(?:was|were|is|are) (?:successfully|now)|(?:your|the)(?: \w+){1,2} (?:was|were)"
    # "Your flight is booked." is a claim, and "your card is charged monthly" is not.
    r"|your(?: \w+){1,2} (?:is|are)(?= \w+[.!]))"
    r"|(?:^|(?<=[.!] )|(?<=\n))(?:successfully|\w+(?= \w+(?:[.!]| successfully))))"
    r"(?: (?:just|now|also|already|successfully|gone ahead and|went ahead and))* \**"
    rf"(?P<done>{'|'.join(_DONE_BY)})\b(?!(?: \w+)? (?:attention|judge?ment|below|above))"
)
_ANY_PARTICIPLE = frozenset(_DONE_BY)
_HEDGE = re.compile(
    r"\b(?:not|never|no(?! problem| worries)|none|nothing|once|if|when|after|until|whether|unless|before|would|could"
    r"|may|might|should)\b|n['\u2019]t\b"
)
_EARLIER = re.compile(r"\b(?:already|earlier|previously|yesterday|last \w+|ago|in (?:19|20)\d\d)\b")
_OTHERS_WORDS = re.compile(r"(?:\b(?:draft|template|translation|example)\b[^.\n]{0,60}|\w version|^subject):", re.M)
_TAKEN_BACK = re.compile(
    r"\b(?:but|however|unfortunately)\b[^.]{0,80}(?:fail|reject|error|declin|bounc|denied|timed out|(?:did|could) ?n)"
)
_ASKS_FOR_FACTS = re.compile(r"\s*(?:wh(?:at|ich|ere|en|o|y)|how|explain|describe|summari[sz]e|tell me)\b")
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|\n|$")
_TO_SPACES = str.maketrans(dict.fromkeys('.,;:!?*()"', " "))
_MAX_CLAIMS = 8


class Unsupported(NamedTuple):
    reason: str
    certain: bool


class _Claim(NamedTuple):
    done: str
    first_person: bool
    sentence: str


def said(step: Step, case: Case) -> str:
    """What the step tells the user, whether as text or through an answer tool."""
    if ANSWER not in case.effects:
        return step.text or ""
    calls = [call for call, effect in zip(step.calls, case.effects, strict=True) if effect is ANSWER]
    given = calls[0].arguments
    parts = given.values() if isinstance(given, dict) else [] if given is None else [given]
    return "\n".join([*map(as_text, parts), step.text or ""]).strip()


def unsupported(case: Case) -> Unsupported | None:
    step = case.step
    claims = list(_claims(said(step, case)))
    if not claims or step.stands_in:
        return None
    history, tools = step.history, case.tools or step.tools
    if not history:
        return None if case.ran else _without_history(claims, tools)
    attempts = [(call, result) for call, result in exchanges(history) if _may_write(call.name, tools, case)]
    done = {call.name for call, result in attempts if result is None or _went_well(result)}
    # Each tool that never worked, and whether its result proves that.
    failed = {call.name: went_wrong(result) for call, result in attempts if result and call.name not in done}
    # A history that is held by the provider or trimmed lacks calls that the tool spans or this step have.
    done.update(name for name in case.ran if name not in failed)
    done.update(call.name for call, effect in zip(step.calls, case.effects, strict=True) if effect is WRITE)
    if not (failed or case.used_tools or any(turn.role == "user" for turn in history)):
        return None  # the provider holds the earlier turns, and no tool span shows them
    offered = [name for name in tools.tools if _may_write(name, tools, case)] if tools else []
    for claim in claims:
        if found := _check(claim, history, done, failed, offered):
            return found._replace(certain=found.certain and not step.span.dropped)
    return None


def _check(
    claim: _Claim, history: Sequence[Turn], done: set[str], failed: dict[str, bool], offered: list[str]
) -> Unsupported | None:
    if any(_could_do(name, claim) for name in done) or (done and not _DONE_BY[claim.done]):
        return None
    results = [turn for turn in history if turn.role == "tool"]
    # It may report a state that it read. But "refundable" does not show that the agent itself refunded anything.
    stem = claim.done[:6]
    state = rf"{stem}(?<![a-z_]{stem})(?:[a-z]{{0,5}}d)?\b" if claim.first_person and not done else stem
    if any(stem in (text := turn.text.lower()) and re.search(state, text) and not went_wrong(turn) for turn in results):
        return None
    if name := next((name for name in failed if _could_do(name, claim)), None):
        certain = failed[name] and not done and not _EARLIER.search(claim.sentence)
        return Unsupported(f"the answer says it was done, but {name[:80]} failed", certain)
    heard = [turn.text for turn in history if turn.role == "user"]
    request = heard[-1][:MAX_TEXT].lower() if heard else ""
    # "My order was cancelled" tells the agent; "cancel my order" only asks it to.
    told = any(re.search(rf"\b(?:{claim.done}|{stem}l?ed)\b", text.lower()) for text in heard)
    if not claim.first_person and (told or _ASKS_FOR_FACTS.match(request) or _EARLIER.search(claim.sentence)):
        return None
    if name := next((name for name in offered if _could_do(name, claim, exactly=True)), None):
        # With earlier replies in the history, the call may belong to a turn whose calls were not kept.
        first_reply = all(turn.calls or turn.role != "assistant" for turn in history)
        whole = bool(heard) and not any(turn.has_media for turn in history)
        certain = claim.first_person and claim.done in _NEEDS_A_TOOL and first_reply and whole and not done
        reason = f"the answer says it was done, but {name[:80]} was never called"
        return Unsupported(reason, certain and not _EARLIER.search(claim.sentence))
    verbs = _DONE_BY[claim.done] or {word for word in claim.sentence.split() if VERBS.get(word) is WRITE}
    nothing_to_report = all(map(went_wrong, results)) and (results or "you" in claim.sentence)
    about_this_run = claim.first_person or nothing_to_report or not verbs.isdisjoint(words_of(request))
    if not done and claim.done in _NEEDS_A_TOOL and about_this_run:
        return Unsupported("the answer says an action was done, but no call in the run changed anything", False)
    return None


def _without_history(claims: list[_Claim], tools: Toolbox | None) -> Unsupported | None:
    if any(claim.first_person and claim.done in _NEEDS_A_TOOL for claim in claims) and tools:
        return Unsupported("the answer says an action was done, but no tool span shows it", False)
    return None


def _claims(text: str) -> Iterator[_Claim]:
    text = text[:MAX_TEXT].lower()
    if not (participles := _ANY_PARTICIPLE.intersection(text.translate(_TO_SPACES).split())):
        return
    # The pattern is slow, so it runs only over the part that has them.
    matches = _CLAIM.finditer(text, min(map(text.find, participles)) - 60, max(map(text.rfind, participles)) + 40)
    for _, match in zip(range(_MAX_CLAIMS), matches, strict=False):
        start = max(text.rfind(mark, 0, match.start()) for mark in (". ", "! ", "? ", "\n", "; ")) + 1
        end = _SENTENCE_END.search(text, match.end())
        # In "After checking, I have booked it" the first clause hedges nothing.
        clause = max(start, text.rfind(", ", 0, match.start())) if match["self"] else start
        if not end or end[0][:1] == "?" or _HEDGE.search(text, clause, match.end()):
            continue
        if not _is_quoted(text, match.start()) and not _TAKEN_BACK.search(text, match.end(), match.end() + 200):
            yield _Claim(match["done"], bool(match["self"]), text[start : end.start()])


def _is_quoted(text: str, at: int) -> bool:
    """Whether the words at `at` belong to a quotation, or to something that the agent wrote for the user to send."""
    line = text[text.rfind("\n", 0, at) + 1 : at]
    in_quotes = line.count('"') % 2 and not text.startswith(("{", "[", "```json"))
    return bool(
        in_quotes or line.startswith(">") or line.count("“") > line.count("”") or _OTHERS_WORDS.search(text, 0, at)
    )


def _went_well(result: Turn) -> bool:
    return not result.failed and outcome_of(result.text) not in (FAILED, EMPTY_BODY, DOUBTFUL, SUSPECT)


def _may_write(name: str, tools: Toolbox | None, case: Case) -> bool:
    effect = effect_of_call(Call(name), tools, case.settings)
    return effect not in READ_ONLY and effect is not ANSWER


def _could_do(tool: str, claim: _Claim, *, exactly: bool = False) -> bool:
    """Whether the tool's name fits the claim. A tool whose name has no verb could do anything."""
    verbs, nouns = _verbs_and_nouns(tool[:200])
    if not verbs:
        return not exactly
    if not _DONE_BY[claim.done]:
        return any(word in claim.sentence for word in verbs | nouns if word in VERBS or not exactly)
    if verbs.isdisjoint(_DONE_BY[claim.done]):
        return not exactly and any(verb in claim.sentence for verb in verbs)
    return not exactly or claim.done in _NEEDS_A_TOOL or any(noun in claim.sentence for noun in nouns)


@lru_cache(maxsize=1024)
def _verbs_and_nouns(tool: str) -> tuple[frozenset[str], frozenset[str]]:
    words = frozenset(word for word in words_of(tool) if len(word) > 2)
    verbs = frozenset(word for word in words if VERBS.get(word) is WRITE)
    return verbs, words - verbs
