"""Leases. A worker holds some of a conversation's jobs, with money reserved, for the length of one call."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from otel_gate.model.conversation import Conversation, Lease, Result, State, StoredStep
from otel_gate.store import indexes, shelf
from otel_gate.store.ledger import Balance, Books
from otel_gate.store.shelf import Shelf

MAX_FAILURES = 5
ROUNDING = 1e-9  # sums of floats must not keep the last call that fits from running
LEASE_EXPIRED = "its worker stopped answering"


class LeaseRequest(Struct):
    """A worker's price for one call."""

    key: str  # the conversation's
    steps: list[str]
    usd: float  # the most that the call can cost
    digest: str  # equal for calls that would get the same answers


class LeaseReply(Struct):
    balance: Balance
    leased: list[str] = []  # the conversations' keys
    copied: list[tuple[Conversation, StoredStep]] = []  # jobs that got the result of an identical call, for nothing
    taken: bool = False  # another worker had got to some of the jobs first
    refused: str | None = None  # the conversation at which the budget ran out


class Settlement(Struct):
    """The end of a lease. A job with no result goes back in line, and `error` counts as one failure."""

    key: str
    token: str
    usd: float = 0.0
    results: dict[str, Result] = {}  # by step id
    error: str | None = None


def lease(
    shelved: Shelf,
    books: Books,
    requests: Sequence[LeaseRequest],
    terms: Lease,
    budget: float,
    services: Collection[str] | None,
) -> LeaseReply:
    """Take the requests in order, and stop at the first that does not fit the budget.

    A request is passed over when its jobs are no longer queued, or while an identical call is under way.
    """
    shelved.tx.lock("budget")
    reply = LeaseReply(books.balance(services))
    holders = shelf.holders_of(shelved.tx, [request.digest for request in requests])
    found = shelved.load([*(request.key for request in requests), *holders.values()])
    for request in requests:
        conversation = found.get(request.key)
        queued = {job.id: job for job in conversation.jobs(State.QUEUED)} if conversation else {}
        if conversation is None or conversation.lease or not queued.keys() >= set(request.steps):
            reply.taken = True
            continue
        jobs, holder = [queued[step] for step in request.steps], found.get(holders.get(request.digest, ""))
        originals = [step for step in holder.steps_in_order() if step.asked == request.digest] if holder else []
        if len(originals) == len(jobs):
            if not any(original.state is State.LEASED for original in originals):
                reply.copied += _copy(shelved, conversation, jobs, originals)
            continue
        balance = reply.balance
        if request.usd and request.usd > budget * balance.production + ROUNDING - balance.spent - balance.reserved:
            reply.refused = request.key
            break
        for job in jobs:
            job.state, job.asked = State.LEASED, "" if originals else request.digest
        conversation.lease, holders[request.digest] = replace(terms, usd=request.usd), request.key
        books.spend(conversation.service, terms.pooled, reserved=request.usd)
        balance.reserved += request.usd
        reply.leased.append(request.key)
        shelved.save(conversation)
    return reply


def renew(shelved: Shelf, tokens: Mapping[str, str], deadline: float) -> None:
    for conversation in shelved.load(tokens).values():
        if conversation.lease and conversation.lease.token == tokens[conversation.key]:
            conversation.lease.deadline = deadline
            shelved.save(conversation)


def settle(shelved: Shelf, books: Books, settlements: Sequence[Settlement]) -> list[bool]:
    shelved.tx.lock("budget")
    found, held = shelved.load(each.key for each in settlements), []
    for each in settlements:
        conversation = found.get(each.key)
        if conversation and conversation.lease and conversation.lease.token == each.token:
            _end(shelved, books, conversation, conversation.lease, each)
            held.append(True)
        else:  # this may be a second try, after a reply that never arrived
            steps = conversation.steps if conversation else []
            held.append(any(step.result and step.result == each.results.get(step.id) for step in steps))
    return held


def end_lapsed(shelved: Shelf, books: Books) -> None:
    """The call may have been made, so the reservation counts as spent."""
    keys = [key for _, key in shelved.tx.range([indexes.LEASES], 1000, high=shelved.tx.now)]
    for conversation in shelved.load_listed([indexes.LEASES], keys):
        if (held := conversation.lease) and held.deadline <= shelved.tx.now:
            ending = Settlement(conversation.key, held.token, held.usd, error=LEASE_EXPIRED)
            _end(shelved, books, conversation, held, ending)


def requeue(conversation: Conversation, jobs: Iterable[StoredStep]) -> int:
    """Put these jobs in line afresh, and return how many they were."""
    count = 0
    for job in jobs:
        job.renewed = max(job.renewed, job.result.judged_at if job.result else 0.0)
        job.state, job.failures, job.last_error, job.asked, job.result = State.QUEUED, 0, None, "", None
        conversation.segments, conversation.unranked_since = [], 0.0
        count += 1
    return count


def rank_again(conversation: Conversation) -> None:
    """Its queued jobs have changed. If it was quiet already, it need not wait again."""
    if conversation.segments:
        conversation.segments, conversation.unranked_since = [], 0.0


def agreement(job: StoredStep) -> str | None:
    """Whether the judge agreed with the rule on an audited step. None if it is no audit, or the judge is unsure."""
    if job.verdict == "UNCERTAIN" or job.result is None or job.result.outcome == "needs-review":
        return None
    return "agree" if (job.verdict == "OK") == (job.result.outcome == "pass") else "disagree"


def _end(shelved: Shelf, books: Books, conversation: Conversation, held: Lease, ending: Settlement) -> None:
    books.spend(conversation.service, held.pooled, spent=ending.usd, reserved=-held.usd)
    jobs = conversation.jobs(State.LEASED)
    can_be_shared = all(job.id in ending.results and ending.results[job.id].error is None for job in jobs)
    for job in jobs:
        job.asked = job.asked if can_be_shared else ""
        if result := ending.results.get(job.id):
            _finish(shelved, conversation, job, result)
        else:
            job.failures, job.last_error = job.failures + (ending.error is not None), ending.error or job.last_error
            job.state = State.SET_ASIDE if job.failures >= MAX_FAILURES else State.QUEUED
    shelved.count(conversation.service, "calls", bool(ending.results))
    conversation.lease = None
    rank_again(conversation)
    shelved.save(conversation)


def _copy(
    shelved: Shelf, conversation: Conversation, jobs: list[StoredStep], originals: list[StoredStep]
) -> list[tuple[Conversation, StoredStep]]:
    for job, original in zip(jobs, originals, strict=True):
        if original.result:
            _finish(
                shelved,
                conversation,
                job,
                replace(original.result, cost=0.0, same_as=original.key, judged_at=shelved.tx.now),
            )
    rank_again(conversation)
    shelved.save(conversation)
    return [(conversation, job) for job in jobs]


def _finish(shelved: Shelf, conversation: Conversation, job: StoredStep, result: Result) -> None:
    job.state, job.result = State.DONE, result
    shelved.count(conversation.service, f"outcome/{result.outcome}")
    if agreed := agreement(job):
        shelved.count(conversation.service, f"audit/{agreed}/{job.rule}")
