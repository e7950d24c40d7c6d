"""Finding jobs, and leasing them. A worker holds some of a conversation's, with money reserved, for one call."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from otel_gate.conversations.threads import steps_in_order, thread_of
from otel_gate.model.conversation import Conversation, Finding, Lease, Result, State, StoredStep
from otel_gate.store import conversations, writing
from otel_gate.store.budget import ROUNDING, Balance
from otel_gate.store.database import Row, Table, Transaction
from otel_gate.store.editor import Editor
from otel_gate.store.feedback import DISLIKED
from otel_gate.store.pauses import Condition
from otel_gate.store.scope import IN_SCOPE
from otel_gate.store.totals import Account

MAX_FAILURES = 5
LEASE_EXPIRED = "its worker stopped answering"
Findings = dict[str, list[Finding]]  # by the id of any step
LEASES = Table("leases", "key", "service backlog token deadline usd pooled")

# While a leap of the clock is in doubt, what has expired is not deleted. But neither is it judged.
_UNEXPIRED = """coalesce(oldest, :now) >= :now - (
    SELECT retention FROM services s WHERE s.service = c.service AND s.backlog = c.backlog)"""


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
    findings: Findings = {}


def to_rank(tx: Transaction, ready: Condition, limit: int, hurries_once: bool) -> list[str]:
    """The keys of the conversations that are `ready`, or have negative feedback.

    If feedback `hurries_once`, it does nothing for one that has been read before.
    """
    disliked = _disliked(tx, "quiet_since", limit, "done = 0" if hurries_once else "TRUE")
    return list(dict.fromkeys([*disliked, *_first_by(tx, "quiet_since", limit, ready[0], **ready[1])]))[:limit]


def head_of_line(tx: Transaction, limit: int, without: Collection[str]) -> list[Conversation]:
    """The random sample, then those with negative feedback, then the rest by worth.

    The sample goes first so that feedback cannot choose which part of it the money reaches.
    """
    best = [key for key in _first_by(tx, "priority", limit + len(without)) if key not in without][:limit]
    disliked = [key for key in _disliked(tx, "priority", limit + len(without)) if key not in without][:limit]
    head = conversations.load(tx, [*best, *disliked])
    head.sort(key=lambda each: (not each.drawn, not each.drawn and each.key not in disliked))
    return head[:limit]


def _first_by(tx: Transaction, column: str, limit: int, condition: str = "TRUE", **parameters: Any) -> list[str]:
    where = f"{column} IS NOT NULL AND ({condition}) AND {IN_SCOPE} AND {_UNEXPIRED}"
    select = f"SELECT key FROM conversations c WHERE {where} ORDER BY {column}, id LIMIT :limit"
    return tx.column(select, limit=limit, **parameters)


def _disliked(tx: Transaction, column: str, limit: int, condition: str = "TRUE") -> list[str]:
    """Sorted by a sum, so that the search starts from the feedback and does not walk the line's own index."""
    where = f"{column} + 0 IS NOT NULL AND {condition} AND {DISLIKED} AND {IN_SCOPE} AND {_UNEXPIRED}"
    return tx.column(
        f"SELECT key FROM conversations c WHERE {where} ORDER BY {column} + 0, id LIMIT :limit", limit=limit
    )


def affordable(tx: Transaction, usd: float, limit: int) -> list[str]:
    """The keys of conversations whose over-budget jobs would cost no more than this."""
    where = f"over_budget > 0 AND price <= :usd AND {IN_SCOPE}"
    return tx.column(f"SELECT key FROM conversations WHERE {where} ORDER BY price LIMIT :limit", usd=usd, limit=limit)


def lease(
    editor: Editor, requests: Sequence[LeaseRequest], terms: Lease, balance: Balance, budget: float
) -> LeaseReply:
    """Take the requests in order, and stop at the first that does not fit the budget. The caller holds its lock.

    A request is passed over when its jobs are no longer queued, or while an identical call is under way.
    """
    reply = LeaseReply(balance)
    select = "SELECT asked, key FROM jobs JOIN conversations ON id = conversation WHERE asked IN :calls AND asked <> ''"
    holders = dict(editor.tx.rows(select, calls=[request.digest for request in requests]))
    found = editor.load([*(request.key for request in requests), *holders.values()])
    for request in requests:
        conversation = found.get(request.key)
        queued = {job.id: job for job in conversation.jobs(State.QUEUED)} if conversation else {}
        if conversation is None or conversation.lease or not queued.keys() >= set(request.steps):
            reply.taken = True
            continue
        jobs, holder = [queued[step] for step in request.steps], found.get(holders.get(request.digest, ""))
        originals = [step for step in holder.steps if step.asked == request.digest] if holder else []
        if holder and len(originals) == len(jobs):
            places = {step: place for place, step in enumerate(steps_in_order(holder))}
            originals.sort(key=lambda step: places[step.id])  # as the evidence numbers them
            if not any(original.state is State.LEASED for original in originals):
                reply.copied += _copy(editor, conversation, jobs, originals)
                if copy := jobs[0].result:
                    findings = _findings_for(conversation, jobs[0].id, holder, originals[0].id)
                    _add_findings(editor, conversation, findings, copy)
            continue
        if request.usd and request.usd > budget * balance.production + ROUNDING - balance.spent - balance.reserved:
            reply.refused = request.key
            break
        for job in jobs:
            job.state, job.asked = State.LEASED, "" if originals else request.digest
        conversation.lease, holders[request.digest] = replace(terms, usd=request.usd), request.key
        conversation.judged_worth = conversation.judged_worth or conversation.worth
        balance.reserved += request.usd
        reply.leased.append(request.key)
        editor.save(conversation)
    editor.tx.insert(LEASES, [row for key in reply.leased for row in rows_of_lease(found[key])])
    return reply


def rows_of_lease(conversation: Conversation) -> list[Row]:
    held = conversation.lease
    return [(conversation.key, *conversation.account, held.token, held.deadline, held.usd, held.pooled)] if held else []


def renew(tx: Transaction, tokens: Mapping[str, str], deadline: float) -> None:
    held = [f"{key} {token}" for key, token in tokens.items()]
    tx.lock("budget")
    tx.run("UPDATE leases SET deadline = :deadline WHERE key || ' ' || token IN :held", deadline=deadline, held=held)


def settle(editor: Editor, settlements: Sequence[Settlement]) -> list[bool]:
    """Whether each one's results are now stored."""
    tx, keys, stored = editor.tx, [each.key for each in settlements], []
    tx.lock("budget")
    held = tx.rows("SELECT key, token, service, backlog, pooled FROM leases WHERE key IN :keys", keys=keys)
    leases = {(key, token): ((service, bool(backlog)), pooled) for key, token, service, backlog, pooled in held}
    found, ended = editor.load(keys), list[Row]()
    for each in settlements:
        conversation = found.get(each.key)
        if terms := leases.pop((each.key, each.token), None):
            ended.append((each.key,))
            _pay(editor, *terms, each)
            if conversation:
                _end(editor, conversation, each)
        # With no lease, this may be a second try, after a reply that never arrived.
        answers = (
            [step.result == each.results.get(step.id, False) for step in conversation.steps] if conversation else []
        )
        stored.append(any(answers) if each.results or not terms else True)
    tx.delete(LEASES, ended)
    return stored


def end_lapsed(editor: Editor, before: float) -> None:
    """The call may have been made, so the reservation counts as spent."""
    select = "SELECT key, token, usd FROM leases WHERE deadline <= :before LIMIT 1000"
    if editor.tx.rows(select, before=before):
        editor.tx.lock("budget")
        lapsed = editor.tx.rows(select, before=before)
        settle(editor, [Settlement(key, token, usd, error=LEASE_EXPIRED) for key, token, usd in lapsed])


def requeue(conversation: Conversation, jobs: Iterable[StoredStep]) -> int:
    """Put these jobs in line afresh, and return how many they were. Their results are kept, and no longer stand."""
    count = 0
    for job in jobs:
        _forget_answer(job)
        job.state, job.failures, job.last_error, job.asked = State.QUEUED, 0, None, ""
        conversation.worth, conversation.unranked_since = None, 0.0
        count += 1
    if count and not any(job.result for job in conversation.jobs(State.DONE)):
        for step in conversation.steps:
            _forget_answer(step)
    return count


def withdraw(conversation: Conversation, job: StoredStep) -> None:
    """It will not be judged. If it has been before, that result stands again."""
    job.result = job.earlier_results.pop() if job.earlier_results else None
    job.state = State.DONE if job.result else None
    rank_again(conversation)


def rank_again(conversation: Conversation) -> None:
    """Its queued jobs have changed. If it was quiet already, it need not wait again."""
    if conversation.worth is not None:
        conversation.worth, conversation.unranked_since = None, 0.0


def skip_audits(editor: Editor, keys: Iterable[str]) -> int:
    """Take the audited steps out of the line, and return how many they were."""
    skipped = 0
    for conversation in editor.load(keys).values():
        audits = [job for job in conversation.jobs(State.QUEUED) if job.verdict != "UNCERTAIN"]
        for job in audits:
            withdraw(conversation, job)
        editor.totals.count(conversation.account, "lost", "audit_skipped", len(audits))
        editor.save(conversation)
        skipped += len(audits)
    return skipped


def agreement(job: StoredStep) -> str | None:
    """Whether the judge agreed with the rule on an audited step. None if it is no audit, or the judge is unsure."""
    if job.verdict == "UNCERTAIN" or job.result is None or job.result.outcome == "needs-review":
        return None
    return "agree" if (job.verdict == "OK") == (job.result.outcome == "pass") else "disagree"


def _pay(editor: Editor, account: Account, pooled: bool, ending: Settlement) -> None:
    editor.totals.costs[account]["pooled" if pooled else "spent"] += ending.usd
    editor.totals.costs[account]["writing"] += ending.usd * writing.is_writing(ending.key)
    editor.totals.count(account, "calls", count=bool(ending.results))


def _end(editor: Editor, conversation: Conversation, ending: Settlement) -> None:
    jobs = conversation.jobs(State.LEASED)
    can_be_shared = all(job.id in ending.results and ending.results[job.id].error is None for job in jobs)
    for job in jobs:
        job.asked = job.asked if can_be_shared else ""
        if result := ending.results.get(job.id):
            _finish(editor, conversation, job, result)
        else:
            job.failures, job.last_error = job.failures + (ending.error is not None), ending.error or job.last_error
            job.state = State.SET_ASIDE if job.failures >= MAX_FAILURES else State.QUEUED
    if ending.results:
        _add_findings(editor, conversation, ending.findings, next(iter(ending.results.values())))
    conversation.lease = None
    rank_again(conversation)
    editor.save(conversation)


def _add_findings(editor: Editor, conversation: Conversation, findings: Findings, of_a_job: Result) -> None:
    """A conversation that has grown is read again, and the judge then names its earlier mistakes again."""
    for step in conversation.steps:
        known = {finding.criterion for finding in step.judge_findings}
        new = [replace(each) for each in findings.get(step.id, ()) if each.criterion not in known]
        if not (new and step.saw):  # a sentence may quote text that has been erased meanwhile
            continue
        step.findings = [*step.findings, *new]
        if step.state in (None, State.DONE) and not (step.result and step.result.outcome == "fail"):
            # The call was not for this step, but whoever is sent the results must hear of the mistake.
            step.earlier_results, said = step.results, " ".join(each.what for each in new)
            step.result = Result("fail", of_a_job.judge, of_a_job.rubric, of_a_job.judged_at, explanation=said)
            editor.totals.count(conversation.account, "outcome", "fail")


def _forget_answer(step: StoredStep) -> None:
    step.earlier_results, step.result = step.results, None
    step.findings = [finding for finding in step.findings if finding.source != "judge"]


def _findings_for(conversation: Conversation, job: str, holder: Conversation, original: str) -> Findings:
    """The calls were identical, so the two threads have their steps in the same places."""
    pairs = zip(thread_of(holder, original), thread_of(conversation, job), strict=False)
    ours = {theirs.step: own.step for theirs, own in pairs if theirs.step}
    return {
        ours[step.id]: [replace(f, later=[ours[id] for id in f.later if id in ours]) for f in step.judge_findings]
        for step in holder.steps
        if step.id in ours
    }


def _copy(
    editor: Editor, conversation: Conversation, jobs: list[StoredStep], originals: list[StoredStep]
) -> list[tuple[Conversation, StoredStep]]:
    for job, original in zip(jobs, originals, strict=True):
        if original.result:
            copy = replace(original.result, cost=0.0, same_as=original.key, judged_at=editor.tx.now)
            _finish(editor, conversation, job, copy)
    rank_again(conversation)
    editor.save(conversation)
    return [(conversation, job) for job in jobs]


def _finish(editor: Editor, conversation: Conversation, job: StoredStep, result: Result) -> None:
    job.state, job.result = State.DONE, result
    editor.totals.count(conversation.account, "outcome", result.outcome)
    if agreed := agreement(job):
        editor.totals.count(conversation.account, agreed, job.rule)
