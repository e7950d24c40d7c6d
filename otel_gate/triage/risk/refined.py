"""The risk that a step is given once its conversation can be read, and the reason for it."""

import math
from itertools import repeat

from otel_gate.model.conversation import Conversation, Texts
from otel_gate.triage.risk.features import SIGNS, Features, features_of
from otel_gate.triage.risk.model import ServiceWeights, hashes_of, risk_of

_LIKE_FAILURES = "steps like it have failed in this service"
_PHRASES = {*SIGNS.values(), _LIKE_FAILURES}
# A reason names a few signs that are clearly there, and that each add this much to the log odds.
_MOST_NAMED, _CLEARLY, _LEAST_EFFECT = 3, 0.5, 0.15


def refine(conversation: Conversation, texts: Texts, model: ServiceWeights) -> None:
    """Set the risk and the reason of each estimated step. One that has been judged keeps those it was judged at."""
    weights = model.weights
    for features in features_of(conversation, texts):
        step, signs = features.step, features.signs
        if step.result:
            continue
        effects = {name: weights.get(name, 0.0) * value for name, value in signs.items() if value}
        learned = _effect_of_hashes(features, model.hashed) if model.hashed else 0.0
        step.risk = risk_of(weights[features.kind] + sum(effects.values()) + learned)
        named = [(effect, SIGNS[name]) for name, effect in effects.items() if signs[name] >= _CLEARLY]
        strongest = sorted([*named, (learned, _LIKE_FAILURES)], reverse=True)[:_MOST_NAMED]
        by_the_rule = [part for part in step.reason.split("; ") if part not in _PHRASES]
        step.reason = "; ".join(by_the_rule + [phrase for effect, phrase in strongest if effect >= _LEAST_EFFECT])


def _effect_of_hashes(features: Features, weights: dict[int, float]) -> float:
    tool, words = hashes_of(features)
    return weights.get(tool, 0.0) + sum(map(weights.get, words, repeat(0.0))) / math.sqrt(len(words) or 1)
