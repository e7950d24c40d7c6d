"""Queues that the released commits wrote, and comparing what they read from them with what is read now.

record_released.py made the files. Never edit them: later releases must open them.
"""

import json
import lzma
import os
from collections import Counter
from functools import cache
from pathlib import Path
from unittest.mock import patch

import msgspec
from pytest import approx

from otel_gate.evidence.compact import LEGEND
from otel_gate.model.batch import Batch, StepCount
from otel_gate.model.conversation import TARGETS, id_of_step
from otel_gate.model.values import parse
from otel_gate.settings import Settings
from otel_gate.store import database, importing, models, open_queue, totals
from otel_gate.store.deliveries import Outbox
from otel_gate.store.editor import digests_seen_by
from otel_gate.store.scope import Scope
from tests.store.frozen import SERVICES, WINDOWS, printed, read_commands

NAMES = ("format_1_full/{}", "format_2/{}", "format_2/migrated-{}")
_start = database.Transaction.__init__
_GROUPS = {"uncertain": "UNCERTAIN", "audit": "OK"}
_SCOPES = {"None": Scope(), "backlogs": Scope(backlog=True)} | {name: Scope([name], False) for name in SERVICES}


@cache
def frozen(name):
    """`queue` is its last state, `earlier` one on the way there, and `api` and `commands` what was read at `now`."""
    return json.loads(lzma.decompress((Path(__file__).parent / f"{name}.json.xz").read_bytes()))


def stop_the_clock(monkeypatch, now):
    monkeypatch.setattr(database.Transaction, "__init__", lambda tx, _: _start(tx, now))
    monkeypatch.setattr("time.time", lambda: now)


def in_small_parts(monkeypatch):
    for name, most in {"CONVERSATIONS_A_PART": 9, "BYTES_A_PART": 30_000, "ROWS_A_PART": 40, "DAYS_A_PART": 1}.items():
        monkeypatch.setattr(importing, name, most)


def imported(source, target):
    return json.loads(printed("queue", "import", source, "--queue", target, "--format", "json"))


def opened(location, access="create", **settings):
    return open_queue(Settings(queue=str(location), **settings), access)


def assert_whole(location, released):
    format = 2 if "texts" in released["api"] else 1
    # One copy of an older file serves all the commands.
    with opened(location, "read") as queue, patch.dict(os.environ, OTEL_GATE_QUEUE=str(location)):
        with patch("otel_gate.store.engine_for", lambda _: lambda *_: _Kept(queue._database)):
            commands = read_commands(format)
        if format == 2:
            assert_same(_read_api(queue, released["api"]), _expected_api(released["api"]))
        assert_same(_balances(queue), released["api"]["balances"])
    assert commands.keys() == released["commands"].keys()
    for command, expected in released["commands"].items():
        _assert_same_output(command, commands[command], expected)


def assert_resends_are_known(location, released):
    """This changes the queue if they are not."""
    listed = [id_of_step(job["trace_id"], job["span_id"]) for job in released["commands"]["queue list"]]
    with opened(location) as queue:
        before = queue.balance()
        queue.put(Batch(counts=[StepCount(step, "shop", 1.0) for step in released["api"].get("counted", listed)]))
        assert queue.balance() == before


def assert_same(found, expected, where=""):
    """A later release may add fields."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key, value in expected.items():
            assert_same(found.get(key, "missing"), value, f"{where} {key}")
    elif isinstance(expected, list) and isinstance(found, list | tuple):
        assert len(found) == len(expected), where
        for number, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where} {number}")
    else:
        assert found == (approx(expected, rel=1e-14, abs=1e-12) if isinstance(expected, float) else expected), where


class _Kept:
    def __init__(self, database):
        self._database, self.close = database, lambda: None

    def __getattr__(self, name):
        return getattr(self._database, name)


def _balances(queue):
    return {
        f"{name} {seconds}": msgspec.structs.astuple(queue.within(scope).balance(seconds))
        for name, scope in _SCOPES.items()
        for seconds in WINDOWS
    }


def _read_api(queue, released):
    stored = list(queue.conversations())
    history = Counter()
    for (service, backlog), day, version, verdict, sums in queue.read(totals.read_daily):
        history.update({f"{service}{' (backlog)' * backlog} {day} {version} {verdict} {k}": n for k, n in sums.items()})
    conversations = msgspec.to_builtins(stored)
    for fields, conversation in zip(conversations, stored, strict=True):
        for step in conversation.steps:
            end = max(place for place, line in enumerate(conversation.lines, 1) if line.step == step.id)
            assert set(digests_seen_by(step, conversation)) == {line.digest for line in conversation.lines[:end]} - {""}
        fields["steps"] = msgspec.to_builtins(conversation.listed_steps)
        fields["ok_steps"] = sum(step.verdict == "OK" for step in conversation.steps)
        fields["lines"] = [line[:11] for line in fields["lines"]]
    return {
        "conversations": conversations,
        "texts": queue.texts(stored),
        "demand": {name: queue.within(scope).demand() for name, scope in _SCOPES.items()},
        "history": sorted([key, round(amount, 9)] for key, amount in history.items() if round(amount, 9)),
        "models": {name: json.loads(msgspec.json.encode(models.read_model(queue, name))) for name in SERVICES},
        "editions": models.editions(queue, SERVICES),
        "answers": {name: models.answers_so_far(queue, name) for name in SERVICES},
        "ranked": [each.worth for each in queue.ranked(1000) if each.key in released["ranked"]],
        "in_line": sorted(each.key for each in queue.ranked(1000) + queue.quiet(0, 1000)),
        "outbox": {target: Outbox(queue, target).conversations_waiting() for target in TARGETS},
    }


def _expected_api(released):
    """In the words of the current format."""
    expected = json.loads(json.dumps({key: released[key] for key in released.keys() - {"balances", "counted"}}))
    for fields in expected["conversations"]:
        places = {line[4]: place for place, line in enumerate(fields["lines"]) if len(line) > 4}
        fields["steps"].sort(key=lambda step: places[step["id"]])
        for _, faults, tokens in fields.pop("stretches", [])[:1]:
            fields["worth"] = faults / tokens
        for step in fields["steps"]:
            step |= {"last_error": step.pop("problem")} if "problem" in step else {}
        if fields["service"].endswith(" (backlog)"):
            fields |= {"service": fields["service"].removesuffix(" (backlog)"), "backlog": True}
        for name in ("pages", "page_bytes"):
            fields.pop(name, None)
        if fields.pop("migrated", False):  # `queue show` compares its text
            expected["texts"].pop(fields.pop("lines")[0][0], None)
    worths = {fields["key"]: fields.get("worth") for fields in expected["conversations"]}
    expected["in_line"] = sorted(expected["ranked"] + expected.pop("quiet"))  # format 1's jobs come ranked
    expected["ranked"] = [worths[key] for key in expected["ranked"]]  # ties may go either way
    history = []
    for service, day, version, name, amount in expected["history"]:
        verdict, _, name = name.replace("bad_cleared", "BAD.cleared").partition(".")
        history.append(
            [f"{service} {day} {version} {_GROUPS.get(verdict, verdict)} {name or 'steps'}", round(amount, 9)]
        )
    return expected | {"history": sorted(row for row in history if row[1])}


def _assert_same_output(command, found, expected):
    expected = dict(expected) if isinstance(expected, dict) else expected
    if "stats" in command:
        del expected["queue"]
        expected.pop("megabytes", None)
        assert_same_step_rate(found, expected.pop("failure_rate", None))
        # The clock of a Redis server could not be stopped.
        assert found["oldest_waiting_seconds"] == approx(expected.pop("oldest_waiting_seconds"), abs=5)
    pairs = zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]
    for new, old in pairs:
        if old.get("evidence"):  # its form and its numbers have changed
            texts = iter(_texts_in(new["evidence"]))
            wanted = [text for text in _texts_in(old["evidence"]) if not isinstance(text, int)]
            has_references = LEGEND in new["evidence"]["transcript"]  # which stand for parts of long texts
            assert all(text in texts for text in wanted if len(str(text)) < 100 or not has_references), command
            old = old | {"evidence": {}}
        assert_same(new, old, command)


def assert_same_step_rate(stats, released):
    """The old rate is shown apart, by release, and none of it is taken for a share of conversations."""
    rates = stats["earlier_step_rates"]
    assert (stats["failure_rate"]["conversations"], stats["releases"]) == (0, [])
    assert sum(each["steps"] for each in rates) == (released["steps"] if released else 0)
    if len(rates) == 1:
        assert rates[0]["share_of_steps"] == approx(released["estimate"])


def _texts_in(value):
    """In order, without the names that they stand under."""
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in _texts_in(part)]
    value = value.replace("\\u005b", "[") if isinstance(value, str) else value  # format 1's marks are now escaped
    parsed = parse(value) if isinstance(value, str) else None
    return _texts_in(parsed) if isinstance(parsed, dict | list) else [value]
