"""Learned patterns, and how the judge's answers bear them out."""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from otel_gate.model.pattern import Pattern
from otel_gate.model.problem import LearnedPattern, PatternState
from otel_gate.store.database import Table, Transaction, as_json
from otel_gate.store.findings import FOUND
from otel_gate.store.scope import OWN_SERVICE

PATTERNS = Table("patterns", "id", "problem service state created definition drafted_from", existing="keep")


class JudgedMatch(NamedTuple):
    key: str  # the conversation's
    is_right: bool  # it has the pattern's problem


def read(tx: Transaction) -> list[LearnedPattern]:
    """Oldest first. Each has the id of the problem that it now counts for."""
    select = f"""SELECT id, (SELECT coalesce(merged_into, id) FROM problems p WHERE p.id = problem), service, state,
        created, definition, drafted_from FROM patterns WHERE {OWN_SERVICE} ORDER BY created, id"""
    decode = msgspec.json.decode
    return [
        LearnedPattern(id, problem, service, state, created, decode(definition, type=Pattern), decode(keys))
        for id, problem, service, state, created, definition, keys in tx.rows(select)
    ]


def add(tx: Transaction, learned: LearnedPattern) -> None:
    tx.insert(PATTERNS, [(*astuple(learned)[:-2], as_json(learned.pattern), as_json(learned.drafted_from))])


def set_state(tx: Transaction, id: str, state: PatternState) -> None:
    tx.run("UPDATE patterns SET state = :state WHERE id = :id", id=id, state=state)


def judged_matches(tx: Transaction) -> defaultdict[str, list[JudgedMatch]]:
    """By pattern, oldest first. A match that a label has cleared was wrong."""
    select = f"""WITH {FOUND}, confirmed AS (SELECT DISTINCT problem, conversation FROM found WHERE is_confirmed = 1)
        SELECT m.pattern, m.key, count(confirmed.problem) FROM all_found m
            LEFT JOIN confirmed ON confirmed.problem = m.problem AND confirmed.conversation = m.conversation
        WHERE m.source = 'pattern' AND (m.is_judged = 1 OR m.is_cleared = 1 OR confirmed.problem IS NOT NULL)
        GROUP BY m.pattern, m.key ORDER BY max(m.at), m.key"""
    matches = defaultdict[str, list[JudgedMatch]](list)
    for pattern, key, confirmed in tx.rows(select):
        matches[pattern].append(JudgedMatch(key, bool(confirmed)))
    return matches
