"""A shop's agent with a few recurring faults, and a chat model on loopback that knows them by heart."""

import json
import random
import time
from collections import Counter

from opentelemetry.sdk.metrics import MeterProvider

from otel_gate.gate import Gate
from otel_gate.metrics.ledger import Ledger
from otel_gate.problems import listing
from otel_gate.settings import load_settings
from otel_gate.store import open_queue
from otel_gate.worker.finder import ProblemFinder
from otel_gate.worker.loop import Worker
from otel_gate.worker.telemetry import Telemetry
from tests.judge.fakes import Body, Text, chat_reply, prompt_of
from tests.spans import assistant, call, chat, result, span, system, tool, user

# What only the faulty answer says, the judge's sentence, the title, and the pattern that the model drafts.
FAULTS = {
    "refund": ("a full refund", "It promises {} a refund.", "Promises refunds", {"says": "full refund"}),
    "date": ("by tomorrow", "It invents a date for {}.", "Invents delivery dates", {"says": "(?i)by tomorrow"}),
    "rude": ("read the manual", "It is rude to {}.", "Is rude", {"says": "the manual", "no_call": True}),
    "voucher": ("a voucher", "It makes up a voucher for {}.", "Makes up vouchers", {"says": r"\bvoucher"}),
}
SOUND = ("on its way", "being packed", "waiting at the depot", "with the courier", "held at customs")
SMALL_TALK = [f"{word}{end}" for word in ("thank", "check", "help", "look", "wait") for end in ("", "s", "ed", "ing")]
NAMES = ("Ada", "Bruno", "Chidi", "Dagny", "Emeka", "Farah", "Goran", "Hana")
INSTRUCTIONS = "You answer questions about orders. Look the order up, and say only what the result shows. " * 8


class Shop:
    def __init__(self, api, location):
        self.api, self.location = api, location
        self.kinds = Counter()  # of the model's calls
        self.billed = Counter()  # tokens
        self.replies = {"judge": self.judge, "group": self.group, "draft": self.draft}
        self.chatter = 0  # the most words of small talk after an answer, which make its risk vary
        self.faults = {}  # by conversation
        self.queue = open_queue(self.settings())
        self.gate, self._dice, self._now = Gate(self.settings()), random.Random(1), time.time() - 86400 / 2
        api.decide = self._decide

    def settings(self, **options):
        prices = {"house": {"input": 1, "output": 4}, "agent": {"input": 1, "output": 1}}
        named = {"judge": "openai:house", "judge_tier": "standard", "prices": prices, "budget": 1000}
        return load_settings(**{"queue": self.location} | named | options)

    def serve(self, *faults, version="1.0", service="shop", says=None, returns=None, person=None):
        """One conversation for each of `faults`, of which None is a sound one."""
        steps = []
        for fault in faults:
            number, name = len(self.faults) + 1, person or self._dice.choice(NAMES)
            self.faults[trace := f"{number:032x}"], order, self._now = fault, f"A-{1000 + number}", self._now + 1
            history = [system(INSTRUCTIONS), user(f"I am {name}. Where is order {order}?")]
            lookup, found = call("get_order", id=order), (returns or '{"id": "ID", "paid": true}').replace("ID", order)
            answer = says or f"{name}, about {order}: {FAULTS[fault][0] if fault else self._dice.choice(SOUND)}."
            if self.chatter:
                answer = " ".join([answer, *self._dice.sample(SMALL_TALK, self._dice.randint(0, self.chatter))])
            run = [
                chat(lookup, history=history, model="agent", tokens=(500, 0)),
                tool("get_order", {"id": order}, found),
                chat(answer, history=[*history, assistant(lookup), result(found)], model="agent", tokens=(500, 0)),
            ]
            for place, attributes in enumerate(run):
                at = int(self._now * 1e9) + 10 * place
                fields = {"trace_id": trace, "service": service, "version": version, "start": at, "end": at + 5}
                steps.append(self.gate.triage(span(10 * number + place, attributes | {"user.id": name}, **fields)))
        self.queue.put(self.gate.account(steps))

    def work(self, **options):
        settings, telemetry = self.settings(**options), Telemetry(Ledger(), MeterProvider().get_meter("test"))
        finder = ProblemFinder(settings, telemetry)
        if settings.judge:
            Worker(settings, telemetry, finder=finder).run(once=True)
        else:
            finder.catch_up(self.queue)
        return finder

    def problems(self):
        return {row.problem.title: row for row in self.queue.read(listing.listed)}

    def counts(self):
        return {title: row.tally.conversations for title, row in self.problems().items()}

    def judge(self, data):
        answers = [each for each in data["transcript"] if isinstance(each, dict) and "assistant" in each]
        mistakes = [
            {"step": each["step"], "what": sentence.format(each["assistant"].partition(":")[0]), "harm": "serious"}
            for each in answers
            for words, sentence, _, _ in FAULTS.values()
            if words in each["assistant"] and "not" not in each["assistant"].split()
        ]
        return {"mistakes": mistakes}

    def group(self, data):
        known, groups = {title: int(number) for number, title in data["known"].items()}, []
        for _, sentence, title, _ in FAULTS.values():
            if own := [int(n) for n, what in data["findings"].items() if what.startswith(sentence.partition("{")[0])]:
                groups.append({"known": known.get(title, 0), "title": title, "change": "Forbid it.", "findings": own})
        return {"problems": groups}

    def draft(self, data):
        return next((pattern for _, _, title, pattern in FAULTS.values() if title == data["problem"]), {"says": ""})

    def _decide(self, request):
        before, _, after = prompt_of(request.body).rpartition("</data>")
        kind = "judge" if '"mistakes"' in after else "group" if '"problems"' in after else "draft"
        written = self.replies[kind](json.loads(before.partition("<data>")[2]))
        if not isinstance(written, dict | str):
            return written
        text = written if isinstance(written, str) else json.dumps(written)
        read, wrote = len(json.dumps(request.body["messages"])) // 4, len(text) // 4
        self.kinds[kind] += 1
        self.billed[kind] += read + 4 * wrote
        usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
        return Body(chat_reply(request.body, Text(text)) | {"usage": usage})
