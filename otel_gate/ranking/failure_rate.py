"""The share of steps that are BAD or would fail the judge.

The judged jobs are the riskiest, so their failure rate says little about the rest. That comes from the conversations
that were drawn at random. The jobs that are known to have failed or passed then bound it from both sides, so that it
is exact when all are judged. OK steps count as sound unless some were audited.

    rows = read_history(queue)
    failure_rate(row for row in rows if row.version == "1.4")
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from otel_gate.store import totals
from otel_gate.store.queue import Queue

Z_95 = 1.959964

StepTotals = defaultdict[str, float]


class HistoryRow(NamedTuple):
    service: str
    day: int  # days since 1970, in UTC
    version: str
    sums: StepTotals
    backlog: bool = False


class FailureRate(Struct):
    estimate: float | None  # None while jobs are unjudged and none has been drawn at random
    low: float  # a 95% interval
    high: float
    steps: int
    bad: int
    found: int  # BAD steps, and those that the judge or a label failed
    caught_share: float | None  # `found`, over the estimated number of faults
    sampled: int  # the conversations drawn at random that have answers
    audited: int
    clumping: float  # how many of a conversation's steps tend to fail together


class RateChange(Struct):
    """One rate less another, with a 95% interval."""

    estimate: float | None
    low: float
    high: float

    @property
    def is_more_than_noise(self) -> bool:
        return self.low > 0 or self.high < 0


class _ShareEstimate(NamedTuple):
    estimate: float | None
    low: float
    high: float


def read_history(queue: Queue) -> list[HistoryRow]:
    """A row for each service, day and version, oldest first."""
    rows: dict[tuple[int, str, str, bool], StepTotals] = {}
    for account, day, version, verdict, sums in queue.read(totals.read_daily):
        row = rows.setdefault((day, version, *account), StepTotals(float))
        row |= {verdict: sums["steps"]} | {f"{verdict}.{name}": amount for name, amount in sums.items()}
    return [
        HistoryRow(name, day, version, sums, backlog) for (day, version, name, backlog), sums in sorted(rows.items())
    ]


def failure_rate(rows: Iterable[HistoryRow]) -> FailureRate:
    sums = StepTotals(float)
    for row in rows:
        for name, amount in row.sums.items():
            sums[name] += amount
    uncertain, audit = (StepTotals(float, _under(sums, group)) for group in ("UNCERTAIN.", "OK."))
    steps, bad = sums["OK"] + sums["BAD"] + sums["UNCERTAIN"], sums["BAD"] - sums["BAD.cleared"]
    shares = [(bad, _ShareEstimate(1.0, 1.0, 1.0)), (sums["UNCERTAIN"], _share_failing(uncertain, sums["UNCERTAIN"]))]
    if audit["answered"]:
        shares.append((sums["OK"], _share_failing(audit, sums["OK"])))
    shares = [(count, share) for count, share in shares if count]
    known = bool(steps) and all(share.estimate is not None for _, share in shares)
    faults = sum(count * (share.estimate or 0.0) for count, share in shares)
    found = bad + uncertain["failed"] + audit["failed"]
    # A sample may show fewer faults than were found, which does not mean that none is left among the unjudged.
    is_telling = faults > found + 1e-6 or uncertain["answered"] >= uncertain["jobs"]
    return FailureRate(
        estimate=faults / steps if known else None,
        low=sum(count * share.low for count, share in shares) / steps if steps else 0.0,
        high=sum(count * share.high for count, share in shares) / steps if steps else 1.0,
        steps=round(steps),
        bad=round(bad),
        found=round(found),
        caught_share=min(1.0, found / faults) if known and faults and is_telling else None,
        sampled=round(uncertain["drawn"]),
        audited=round(audit["answered"]),
        clumping=uncertain["failed2"] / uncertain["failed"] if uncertain["failed"] else 1.0,
    )


def change_between(before: FailureRate, after: FailureRate) -> RateChange:
    """Even exact rates differ by chance, as each version met other conversations. So that noise is added here."""
    (first, first_low, first_high), (second, second_low, second_high) = map(_with_traffic_noise, (before, after))
    if first is None or second is None:
        return RateChange(None, second_low - first_high, second_high - first_low)
    # Newcombe's interval for a difference.
    return RateChange(
        second - first,
        second - first - math.hypot(second - second_low, first_high - first),
        second - first + math.hypot(second_high - second, first - first_low),
    )


def wilson_interval(hits: float, trials: float) -> tuple[float, float]:
    """The 95% score interval, which stays honest for few trials and for rates near 0 or 1."""
    centre = hits + Z_95**2 / 2
    spread = Z_95 * math.sqrt(max(0.0, hits * (trials - hits) / trials) + Z_95**2 / 4)
    scale = trials + Z_95**2
    return max(0.0, (centre - spread) / scale), min(1.0, (centre + spread) / scale)


def _share_failing(group: StepTotals, steps: float) -> _ShareEstimate:
    """Among `steps`, of which this group's jobs are all or a random part."""
    jobs = group["jobs"]
    if not jobs:
        return _ShareEstimate(None, 0.0, 1.0)
    least, most = group["failed"] / jobs, (group["failed"] + jobs - group["answered"]) / jobs
    share = _ShareEstimate(least if least == most else None, least, most)
    if least < most and round(group["drawn"]):
        sampled = group["y"] / group["n"]
        trials = _independent_trials(group, sampled)
        low, high = wilson_interval(sampled * trials, trials)
        share = _ShareEstimate(*(min(max(each, least), most) for each in (sampled, low, high)))
    return _widened(share, jobs) if jobs < steps else share


def _independent_trials(group: StepTotals, rate: float) -> float:
    """How many independent jobs the sample is worth, given that a conversation's steps tend to fail together.

    A sample with few failures cannot show how they clump, so the clumping among all judged jobs sets a floor.
    """
    variance = (group["yy"] - 2 * rate * group["ny"] + rate**2 * group["nn"]) / group["n"] ** 2
    conversations = group["n"] ** 2 / group["nn"]  # fewer than were drawn, when their weights differ
    jobs = conversations * group["drawn_jobs"] / group["drawn"]
    trials = jobs * group["failed"] / group["failed2"] if group["failed"] else conversations
    if variance > 1e-12:
        trials = min(trials, rate * (1 - rate) / variance)
    student = Z_95 + 2.5 / max(1.0, group["drawn"] - 1)
    return max(1.0, trials * (Z_95 / student) ** 2)


def _with_traffic_noise(rate: FailureRate) -> _ShareEstimate:
    return _widened(_ShareEstimate(rate.estimate, rate.low, rate.high), max(1.0, rate.steps / rate.clumping))


def _widened(share: _ShareEstimate, trials: float) -> _ShareEstimate:
    """Add the error of taking these trials to stand for a larger whole."""
    if share.estimate is None:
        return _ShareEstimate(
            None, wilson_interval(share.low * trials, trials)[0], wilson_interval(share.high * trials, trials)[1]
        )
    low, high = wilson_interval(share.estimate * trials, trials)
    below = math.hypot(share.estimate - low, share.estimate - share.low)
    above = math.hypot(high - share.estimate, share.high - share.estimate)
    return _ShareEstimate(share.estimate, max(0.0, share.estimate - below), min(1.0, share.estimate + above))


def _under(sums: StepTotals, prefix: str) -> dict[str, float]:
    return {name.removeprefix(prefix): amount for name, amount in sums.items() if name.startswith(prefix)}
