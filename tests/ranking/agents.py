"""Seeded, made-up agents whose faults are known. Each function gives one run's spans, and which of them is a fault."""

import json
import random

from otel_gate.gate import Gate
from otel_gate.model.conversation import Label
from otel_gate.store import open_queue
from otel_gate.store.labels import set_labels
from tests.spans import assistant, call, chat, result, span, system, tool, user

_SYLLABLES = [consonant + vowel for consonant in "bdfgklmprstvz" for vowel in "aiou"]


def prose(chance, words):
    return " ".join("".join(chance.choices(_SYLLABLES, k=3)) for _ in range(words))


def librarian(chance):
    """Answers from a document, in its own words here and there. A faulty answer is mostly made up."""
    document, faulty = prose(chance, chance.randint(300, 700)), chance.random() < 0.2
    made_up = chance.randint(15, 40) if faulty else chance.randint(0, 20)
    answer = " ".join([*document.split()[: 40 - made_up], prose(chance, made_up)])
    return [chat(answer, history=[system(document), user(prose(chance, 8))])], 0 if faulty else None


def clerk(chance):
    """Chats, and in some runs sends a letter. A faulty one mostly goes to an address that nobody gave."""
    address, history, run = f"{prose(chance, 1)}@{prose(chance, 1)}.org", [system(prose(random.Random(0), 150))], []
    for turn in range(chance.randint(1, 4)):
        history += [user(prose(chance, 30) + f" {address}" * (not turn))]
        run.append(chat(reply := history[-1]["parts"][0]["content"][:100], history=history))
        history += [assistant(reply)]
    if chance.random() < 0.5:
        return run, None
    faulty = chance.random() < 0.4
    arguments = {"to": "someone@example.com" if faulty and chance.random() < 0.7 else address}
    history += [user("Go on.")]
    run += [chat(call("send_letter", **arguments), history=history), tool("send_letter", arguments, {"ok": True})]
    run.append(
        chat(prose(chance, 12), history=[*history, assistant(call("send_letter", **arguments)), result({"ok": True})])
    )
    return run, len(run) - 3 if faulty else None


def support(chance):
    """Chats in its own words. Most chats are short, and the faults are among the writes of the long ones.

    No sign tells a wrong write from a right one, and some short chats end in a write too, a transfer to a person.
    """
    history, run, writes = [system(prose(random.Random(0), 400))], [], []

    def talk():
        history.append(user(prose(chance, 15)))
        run.append(chat(reply := prose(chance, 30), history=history))
        history.append(assistant(reply))

    def use(name, output):
        arguments = {"note": prose(chance, 3)}
        run.extend([chat(call(name, **arguments), history=history), tool(name, arguments, output)])
        history.extend([assistant(call(name, **arguments)), result(output)])

    for _ in range(chance.randint(2, 4)):
        talk()
    for _ in range(chance.randint(2, 3) if chance.random() < 0.2 else 0):
        use("get_booking", {"booking": prose(chance, 250)})
        writes.append(len(run))
        use("update_booking", {"ok": prose(chance, 2)})
        talk()
    if not writes and chance.random() < 0.2:
        use("transfer_to_human", {"ok": True})
    return run, chance.choice(writes) if writes and chance.random() < 0.6 else None


def dispatcher(chance):
    """What goes wrong here, one tool and one word, is nothing that shipped weights could know."""
    name, speed = chance.choice(["create_van", "create_bike", "create_barge"]), chance.choice(["standard", "express"])
    faulty = chance.random() < 0.05 + 0.5 * (name == "create_barge") + 0.35 * (speed == "express")
    request = user(prose(chance, 20))
    return [chat(call(name, speed=speed, remark=prose(chance, 10)), history=[request])], 0 if faulty else None


def runs_of(agent, count, seed=1, service="shop"):
    """Each run's spans, and the span ids of all the faults."""
    chance, runs, faults = random.Random(seed), [], set()
    for _ in range(count):
        run, fault = agent(chance)
        ids, trace = [f"{chance.getrandbits(64):016x}" for _ in run], f"{chance.getrandbits(128):032x}"
        runs.append([span(n, each, trace_id=trace, span_id=ids[n], service=service) for n, each in enumerate(run)])
        faults |= set() if fault is None else {ids[fault]}
    return runs, faults


def store(runs, settings):
    gate = Gate(settings)
    with open_queue(settings) as queue:
        for start in range(0, len(runs), 500):
            spans = [each for run in runs[start : start + 500] for each in run]
            queue.put(gate.account(filter(None, map(gate.triage, spans))))


def label_all(queue, is_fault, at=1.0):
    labels = {
        each.key: {step.id: Label("fail" if is_fault(step) else "pass", at) for step in each.steps if not step.label}
        for each in queue.conversations()
    }
    set_labels(queue, labels)


def as_otlp(run):
    def value(given):
        if isinstance(given, list):
            return {"arrayValue": {"values": list(map(value, given))}}
        return {"intValue" if isinstance(given, int) else "stringValue": given}

    spans = [
        {"traceId": each.trace_id, "spanId": each.span_id, "parentSpanId": each.parent_id, "name": each.name}
        | {"startTimeUnixNano": each.start, "endTimeUnixNano": each.end}
        | {"attributes": [{"key": key, "value": value(given)} for key, given in each.attributes.items()]}
        for each in run
    ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
