"""Queues that are full under the default limits, or a part of that, made of seeded random text."""

import random
import time
from itertools import accumulate

from otel_gate.model.batch import Batch, ConversationName, StepCount, StepRecord
from otel_gate.model.conversation import Label, State, StoredStep, id_of_step
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.store.helpers import message, result

JOBS = Settings().queue_limit
JOBS_A_CONVERSATION, LONGEST = 5, 499
_DICE = random.Random(0)
# 20,000 words each, as common as in real text: the Nth is used 1/N as often as the first.
ENGLISH = ["".join(_DICE.choices("eeettaaooiinnsshrdlcumwfgypb", k=_DICE.randint(2, 10))) + " " for _ in range(20_000)]
CHINESE = ["".join(chr(0x4E00 + _DICE.randrange(3000)) for _ in range(2)) + "。" * (n % 7 == 3) for n in range(20_000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, 20_001)))
_KINDS = ("unsupported", "wrong_action", "broke_rule", "incomplete", "failed")


def fill(location, share, words=ENGLISH):
    """Three services over a week, with a release a day. Half is judged. Returns the longest conversation's key."""
    dice, count, now = random.Random(1), int(JOBS * share) // JOBS_A_CONVERSATION, time.time()
    with open_queue(Settings(queue=location)) as queue:
        for first in range(0, count, 500):
            records = [
                record
                for number in range(first, min(first + 500, count))
                for record in _conversation(dice, words, number, now - 7 * 86400 * (1 - number / count))
            ]
            counts = [StepCount(s.step.id, s.name.service, 0.01, s.step.verdict, s.version) for s in records]
            queue.put(Batch(records, counts))
            queue.update(list(dict.fromkeys(s.name.key for s in records))[::2], lambda each: _judge(dice, each))
    return ConversationName("service-0", "chat-0", is_trace=False).key


def _conversation(dice, words, number, at):
    name, version = (
        ConversationName(f"service-{number % 3}", f"chat-{number}", is_trace=False),
        f"1.{int(at // 86400) % 100}",
    )
    for turn in range(JOBS_A_CONVERSATION if number else LONGEST):
        ids, is_bad = (f"{number:032x}", f"{turn:016x}"), dice.random() < 0.02
        verdict, rule = ("BAD", "error_result") if is_bad else ("UNCERTAIN", "final_answer")
        step = StoredStep(id_of_step(*ids), *ids, verdict, rule, "a reason", dice.random() ** 8, version=version, at=at)
        step.tool, step.state = (f"tool_{dice.randrange(30)}", None) if is_bad else ("", State.QUEUED)
        seen = [message("instructions", "Be exact. " * 400), message("user", text(dice, words, 25))]
        yield StepRecord(name, step, seen, [message("assistant", text(dice, words, 90))], at + turn, version)


def _judge(dice, conversation):
    for job in conversation.jobs(State.QUEUED):
        fails = dice.random() < 0.05
        answers = {"fault": {"type": "choice", "choice": dice.choice(_KINDS) if fails else "none"}}
        job.state, job.result = State.DONE, result("fail" if fails else "pass", answers=answers)
        job.label = Label("pass", time.time()) if dice.random() < 0.01 else None


def text(dice, words, count):
    return "".join(dice.choices(words, cum_weights=_WEIGHTS, k=count))
