"""Whether a tool reads or writes: by the user's settings, its MCP annotation, then the verbs that name it."""

import re
from functools import lru_cache
from itertools import pairwise

from otel_gate.model.step import Call
from otel_gate.model.tools import ANSWER, FETCH, IDLE, READ_ONLY, SEARCH, UNKNOWN, WRITE, Effect, Toolbox
from otel_gate.settings import Settings

_VERB_LISTS = {
    FETCH: "get fetch read lookup look retrieve view show describe inspect check browse visit scroll count "
    "calculate calc compute translate summarize summarise analyze analyse classify extract parse compare "
    "estimate validate verify preview peek cat stat diff explain recall poll scrape crawl transcribe",
    SEARCH: "search find list query grep glob ls filter scan locate",
    IDLE: "think reflect reason wait sleep",
    WRITE: "create add insert append update upsert modify edit change set put patch replace rename move copy write "
    "save store upload delete remove drop clear purge reset cancel void close send post publish reply forward notify "
    "email message invite share book reserve schedule reschedule pay charge refund transfer withdraw deposit buy "
    "purchase sell place exchange return submit approve reject assign grant revoke enable disable start stop restart "
    "kill deploy install uninstall upgrade rollback apply commit push merge mark register subscribe unsubscribe "
    "escalate archive restore lock unlock block ban issue checkout sync import provision terminate increment",
    UNKNOWN: "run execute exec call invoke process handle manage perform eval evaluate request click toggle dismiss "
    "trigger destroy flush wipe truncate duplicate rotate launch",
}
VERBS = {verb: effect for effect, verbs in _VERB_LISTS.items() for verb in verbs.split()}

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])").findall
_ANSWER_NAME = re.compile(
    r"final (answer|result|response|output)|(submit|give|return|provide) (final )?answer|(answer|respond|finish|done)$"
    r"|attempt completion|structured output|set model response"
).match
# Names such as view_delete put the verb last. These verbs are never the thing that is read.
_LAST_VERBS = ("create", "add", "insert", "append", "modify", "replace", "delete", "remove", "cancel", "send", "click")
_JOINS = ("and", "or", "then")
_MOVES = frozenset({"wait", "sleep", "scroll", "click", "press", "next"})
_WRITING_METHODS = frozenset({"POST", "PUT", "PATCH", "DELETE", "post", "put", "patch", "delete"})
_WRITING_STATEMENT = re.compile(
    r"(?:\A|[;\n)])[ \t]*+(?:(?:insert|merge|replace)\s++into|update(?:\s++\S++){1,3}?\s++set\b|delete\s++from"
    r"|(?:drop|alter|create)\s++(?:table|index|database|schema|view|user|role)|truncate\s|detach\s++delete"
    r"|(?:grant|revoke)\s++(?:all|select|insert|update|delete)\b|mutation\s*+\w*+\s*+[({])",
    re.IGNORECASE,
).search


def effect_of_call(call: Call, tools: Toolbox | None, settings: Settings, description: str = "") -> Effect:
    definition = tools.tools.get(call.name) if tools else None
    facts = settings.tools.get(call.name)
    effect = _by_wording(call.name[:200], (description or (definition.description if definition else ""))[:300])
    vouched = facts.read_only if facts else None
    read_only = definition.read_only if definition and vouched is None else vouched
    if read_only is False:
        return WRITE
    if read_only and effect in (WRITE, UNKNOWN):
        effect = FETCH
    # A tool named as a read may still be handed SQL, GraphQL or an HTTP method that writes.
    if effect in READ_ONLY and not vouched and isinstance(call.arguments, dict):
        for value in call.arguments.values():
            if type(value) is str and (_WRITING_STATEMENT(value) if " " in value else value in _WRITING_METHODS):
                return UNKNOWN
    return effect


@lru_cache(maxsize=1024)
def moves_on(name: str) -> bool:
    """Whether the tool lets time pass or moves through a page, so that the same call after it is a new one."""
    return not _MOVES.isdisjoint(words_of(name))


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD(name)]


@lru_cache(maxsize=4096)
def _by_wording(name: str, description: str) -> Effect:
    words = words_of(name)
    if _ANSWER_NAME(" ".join(words)):
        return ANSWER
    if words[:2] in (["check", "in"], ["check", "out"]):
        return WRITE
    named = FETCH if words[-2:] in (["page", "up"], ["page", "down"]) else _leading_verb(words)
    if named in READ_ONLY and (words[-1] in _LAST_VERBS or words[-2:] == ["check", "in"]):
        named = UNKNOWN
    sentence = [word if word in VERBS else _base_form(word) for word in words_of(description.partition(". ")[0])]
    # "Returns the weather" says what comes back, not what the tool does.
    described = _leading_verb(sentence) if sentence and sentence[0] in VERBS and sentence[0] != "return" else None
    if named in READ_ONLY and described is WRITE:
        return WRITE
    return named or described or UNKNOWN


def _leading_verb(words: list[str]) -> Effect | None:
    """The first verb decides, as later ones are often nouns, unless "and" or "or" brings in one that writes."""
    effect = next((VERBS[word] for word in words if word in VERBS), None)
    if effect in READ_ONLY:
        joined = (VERBS.get(word) for before, word in pairwise(words) if before in _JOINS)
        return next((later for later in joined if later in (WRITE, UNKNOWN)), effect)
    return effect


def _base_form(word: str) -> str:
    return next((base for base in (word[:-1], word[:-2], word[:-3] + "y") if word[-1] == "s" and base in VERBS), word)
