"""Fits one service's own risk to its results and labels, and adopts it only if it ranks better.

The test is on conversations that the new weights were not fitted to, and on answers that the model in force has not
seen either. The gain must be more than chance would give, since a few dozen noisy answers make a ranking worse.
"""

from array import array
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from otel_gate.model.conversation import Conversation, StoredStep, Texts
from otel_gate.ranking.logistic import Array, np, solve, sparse
from otel_gate.ranking.risks import Risks
from otel_gate.store import models
from otel_gate.store.queue import PAGE, Queue
from otel_gate.store.scope import Scope
from otel_gate.triage.risk.features import KINDS, SIGNS, features_of
from otel_gate.triage.risk.model import BUCKETS, ServiceWeights, hashes_of

NAMES = (*KINDS, *SIGNS)  # the first columns; the hashes follow
FEWEST = 10  # answers of each outcome, to test on
FEWEST_USES = 5  # a rarer word gets no weight, so a model says nothing of any one step
FOLDS, ENOUGH_TO_TEST = 5, 2_000
SIGNIFICANT_Z = 1.645  # standard errors, which chance exceeds one time in twenty
# How firmly each weight is held to its start. The one that all steps share is free to follow the service's base rate.
SHARED_PENALTY, NAMED_PENALTY, HASHED_PENALTY = 0.01, 2.0, 0.6

_COLUMNS = {name: column for column, name in enumerate(NAMES)}


class LearningReport(Struct):
    service: str
    answers: int
    failed: int
    tested_on: int = 0
    auc_before: float | None = None  # the chance that a failed step outranks a passed one
    auc_after: float | None = None
    adopted: bool = False


class _Answers(NamedTuple):
    rows: Array
    failed: Array
    at: Array
    conversation: Array  # its number
    fold: Array


def learn(queue: Queue, service: str, risks: Risks) -> LearningReport:
    so_far = models.answers_so_far(queue, service)
    answers = _read(queue.within(Scope([service])))
    report, model = _report(service, answers, risks.base.of(service), risks.in_force(queue, [service])[service])
    models.record_attempt(queue, service, so_far, model)
    return report


def _report(
    service: str, answers: _Answers, start: ServiceWeights, in_force: ServiceWeights
) -> tuple[LearningReport, ServiceWeights | None]:
    failed, is_new = answers.failed, answers.at > in_force.until
    report = LearningReport(service, len(failed), int(failed.sum()))
    if min(np.sum(failed & is_new), np.sum(~failed & is_new)) < FEWEST:
        return report, None
    first, after, tested = _as_vector(start), np.zeros(len(failed)), np.zeros(len(failed), dtype=bool)
    for fold in range(FOLDS):
        held_back = answers.fold == fold
        after[held_back] = answers.rows[held_back] @ _fitted(answers.rows[~held_back], failed[~held_back], first)
        tested |= held_back & is_new
        if tested.sum() >= ENOUGH_TO_TEST and min(np.sum(failed & tested), np.sum(~failed & tested)) >= 20 * FEWEST:
            break
    before = answers.rows @ _as_vector(in_force)
    (report.auc_before, old), (report.auc_after, new) = (_auc(each[tested], failed[tested]) for each in (before, after))
    error = np.sqrt(np.sum(np.bincount(answers.conversation[tested], new - old) ** 2))
    report.tested_on, report.adopted = (
        int(tested.sum()),
        bool(report.auc_after - report.auc_before > SIGNIFICANT_Z * error),
    )
    if not report.adopted:
        return report, None
    return report, _as_model(_fitted(answers.rows, failed, first), len(failed), float(answers.at.max()))


def _fitted(rows: Array, failed: Array, start: Array) -> Array:
    """`start`, changed as far as these answers call for."""
    uses = np.bincount(rows.indices, minlength=len(start))
    uses[: len(NAMES)] = FEWEST_USES
    used = np.flatnonzero(uses >= FEWEST_USES)
    penalty = np.append(np.where(used < len(NAMES), NAMED_PENALTY, HASHED_PENALTY), SHARED_PENALTY)
    with_shared = sparse.hstack([rows[:, used], sparse.csr_array(np.ones((len(failed), 1)))], format="csr")
    changes, weights = solve(with_shared, failed, penalty, offset=rows @ start), start.copy()
    weights[used] += changes[:-1]
    weights[: len(KINDS)] += changes[-1]
    return weights


def _auc(scores: Array, failed: Array) -> tuple[float, Array]:
    """And how much each answer moves it, from which DeLong's method gives the error of a difference."""

    def share_below(some: Array, others: Array) -> Array:
        ordered = np.sort(others)
        return (np.searchsorted(ordered, some, "left") + np.searchsorted(ordered, some, "right")) / 2 / len(others)

    scores, right = np.round(scores, 9), np.zeros(len(scores))
    right[failed] = share_below(scores[failed], scores[~failed])
    right[~failed] = 1 - share_below(scores[~failed], scores[failed])
    auc = float(right[failed].mean())
    return auc, (right - auc) / np.where(failed, failed.sum(), (~failed).sum())


def _read(queue: Queue) -> _Answers:
    table = _SparseRows()
    answered = (each for each in queue.conversations(having="done + labels") if any(map(_answered_at, each.steps)))
    while page := list(islice(answered, PAGE)):
        texts = queue.texts(page)
        for conversation in page:
            table.add(conversation, texts)
    return table.answers()


class _SparseRows:
    """A sparse row for each answer, in arrays, as lists of numbers would take ten times the room."""

    def __init__(self) -> None:
        self._named, self._values, self._named_ends = array("i"), array("f"), array("i", [0])
        self._words, self._word_ends = array("i"), array("i", [0])
        self._facts = array("d")  # four for each answer
        self._conversations = 0

    def add(self, conversation: Conversation, texts: Texts) -> None:
        self._conversations += 1
        fold = int(conversation.key[-4:], 16) % FOLDS
        consequences = _consequences(conversation)
        for features in features_of(conversation, texts):
            if features.step.id not in consequences and (at := _answered_at(features.step)):
                tool, words = hashes_of(features)
                self._named.extend(
                    [_COLUMNS[features.kind], len(NAMES) + tool, *map(_COLUMNS.__getitem__, features.signs)]
                )
                self._values.extend([1, 1, *features.signs.values()])
                self._named_ends.append(len(self._named))
                self._words.fromlist(list(words))
                self._word_ends.append(len(self._words))
                self._facts.extend([features.step.outcome == "fail", at, self._conversations, fold])

    def answers(self) -> _Answers:
        failed, at, conversation, fold = np.array(self._facts).reshape(-1, 4).T
        shape, counts = (len(at), len(NAMES) + BUCKETS), np.diff(self._word_ends)
        shares = np.repeat(1 / np.sqrt(np.maximum(counts, 1)), counts)
        named = sparse.csr_array((self._values, self._named, self._named_ends), shape)
        words = sparse.csr_array((shares, np.array(self._words) + len(NAMES), self._word_ends), shape)
        return _Answers(named + words, failed.astype(bool), at, conversation.astype(int), fold)


def _answered_at(step: StoredStep) -> float | None:
    """None if it has no firm answer, or only a copy of another step's."""
    if step.label:
        return step.label.at
    result = step.result
    return result.judged_at if result and result.outcome != "needs-review" and not result.same_as else None


def _consequences(conversation: Conversation) -> set[str]:
    """The steps that only follow from an earlier mistake, and so teach nothing as a pass or as a fail.

    A mistake counts once. An OK step has no risk to learn, so one that began there counts on the first UNCERTAIN step
    that follows from it, which is the one that can bring it to the judge. A label always counts.
    """
    steps, later, counted = {step.id: step for step in conversation.steps}, set[str](), set[str]()
    for step in conversation.steps:
        for finding in step.judge_findings:
            later.update(finding.later)
            flagged = [id for id in (step.id, *finding.later) if id in steps and steps[id].verdict != "OK"]
            counted.update(flagged[:1] if step.outcome == "fail" else ())
    return later - counted - {step.id for step in conversation.steps if step.label}


def _as_vector(model: ServiceWeights) -> Array:
    vector = np.zeros(len(NAMES) + BUCKETS)
    vector[: len(NAMES)] = [model.weights.get(name, 0.0) for name in NAMES]
    vector[np.array(list(model.hashed), dtype=int) + len(NAMES)] = list(model.hashed.values())
    return vector


def _as_model(vector: Array, answers: int, until: float) -> ServiceWeights:
    named, hashed = np.split(np.round(vector, 3), [len(NAMES)])
    kept = np.flatnonzero(abs(hashed) >= 0.01)
    return ServiceWeights(
        weights=dict(zip(NAMES, named.tolist(), strict=True)),
        hashed=dict(zip(kept.tolist(), hashed[kept].tolist(), strict=True)),
        answers=answers,
        until=until,
    )
