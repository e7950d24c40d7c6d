"""The compact form loses nothing: a reader who follows the documented rules gets every message back."""

import random
import re

import pytest

from otel_gate.evidence.compact import LEGEND, compacted
from otel_gate.model.values import as_text

REFERENCE = re.compile(r"⟦same as ([^:⟧]+)(?:: ([^⟧]+) … ([^⟧]+))?⟧")


def untabulated(value):
    if isinstance(value, list):
        return list(map(untabulated, value))
    if not isinstance(value, dict):
        return value
    if list(value) != ["columns", "rows"]:
        return {key: untabulated(item) for key, item in value.items()}

    def row(cells):
        whole = {}
        for column, cell in zip(value["columns"], cells, strict=True):
            *outer, name = column.split(".")
            inner = whole
            for key in outer:
                inner = inner.setdefault(key, {})
            inner[name] = untabulated(cell)
        return whole

    rows = value["rows"]
    return {key: row(cells) for key, cells in rows.items()} if isinstance(rows, dict) else list(map(row, rows))


def expanded(instructions, entries):
    """For transcripts in which each step has one call and one result."""
    entries = [untabulated(entry) for entry in entries if entry != LEGEND]
    places, step = {"instructions": instructions}, 0
    for entry in entries:
        step = entry.get("step", step)
        places |= {f"step {step} {field}": value for field, value in entry.items()}
        places |= {f"user after step {step}": entry["user"]} if "user" in entry else {}

    def at(place):
        name, *path = re.split(r"(?=[.\[])", place)
        value = places[name]
        for part in path:
            value = value[part[1:] if part[0] == "." else int(part[1:-1])]
        return value

    def passage(found):
        source = at(found[1])
        start = source.index(found[2])
        return source[start : source.index(found[3], start) + len(found[3])]

    def whole(value):
        if isinstance(value, str):
            found = REFERENCE.fullmatch(value)
            return whole(at(found[1])) if found and not found[2] else REFERENCE.sub(passage, value)
        if isinstance(value, dict):
            return {key: whole(item) for key, item in value.items()}
        return list(map(whole, value)) if isinstance(value, list) else value

    return whole(entries)


def transcript(chance):
    words = ["the", "parcel", "depot", "12", "125", "kg.", "Leeds,", "[a]", "…", "荷物。", "x\n"]
    passages = [" ".join(chance.choices(words, k=chance.randrange(5, 120))) for _ in range(6)]

    def text():
        return chance.choice(["", " ", "7"]).join(chance.choices(passages, k=chance.randrange(1, 4)))

    def data(depth):
        if not depth or chance.random() < 0.2:
            return chance.choice([text(), 1, None, "a", [], {}])
        if chance.random() < 0.5:
            return {key: data(depth - 1) for key in chance.sample(["id", "a b", "c⟩: d", "note"], 2)}
        rows = [{"parcel_number": n, "size_in_cm": {"width": n, "height": data(depth - 1)}} for n in range(3)]
        return chance.choice([rows, dict(zip("pqr", rows, strict=True))])

    entries = []
    for step in range(1, 7):
        entries += [{"step": step, "assistant": text(), "call": "get", "arguments": data(2)}, {"result": data(3)}]
        entries += [{"user": text()}] * (step % 2)
    return text(), entries


@pytest.mark.parametrize("seed", range(40))
def test_every_message_can_be_rebuilt(seed):
    instructions, entries = transcript(random.Random(seed))
    shown = compacted(instructions, entries)
    assert len(as_text(shown)) < len(as_text(entries))
    assert expanded(instructions, shown) == entries


ROWS = [{"parcel_number": n, "size_in_cm": {"width": 2 * n, "height": 9}} for n in (1, 2, 3)]
PAGE = " ".join(f"Depot {n} opens at nine." for n in range(30))


def test_like_objects_in_a_result_share_one_header_but_arguments_keep_their_shape():
    asked, returned = compacted("", [{"step": 1, "call": "f", "arguments": ROWS}, {"result": ROWS[::-1]}])
    assert asked["arguments"] == ROWS
    assert returned["result"] == {
        "columns": ["parcel_number", "size_in_cm.width", "size_in_cm.height"],
        "rows": [[3, 6, 9], [2, 4, 9], [1, 2, 9]],
    }


@pytest.mark.parametrize("rows", [[*ROWS, {"parcel_number": 4}], [*ROWS, None], [row | {"a.b": 1} for row in ROWS]])
def test_objects_that_a_header_would_misdescribe_stay_as_they_are(rows):
    assert compacted("", [{"result": rows}]) == [{"result": rows}]


def test_a_reference_names_the_passage_and_leaves_a_number_that_differs_whole():
    shown = compacted(f"{PAGE} Fee 1250 pounds", [{"step": 1, "assistant": f"I read: {PAGE} Fee 1259 pounds"}])
    reference = "⟦same as instructions: Depot 0 opens at nine. … 29 opens at nine. Fee⟧"
    assert shown == [LEGEND, {"step": 1, "assistant": f"I read: {reference} 1259 pounds"}]


def test_each_of_a_steps_results_has_a_name_of_its_own():
    entries = [{"step": 1, "call": "f"}, {"step": 1, "call": "g"}, {"result": "a"}, {"result": PAGE}, {"user": PAGE}]
    assert compacted("", entries)[-1] == {"user": "⟦same as step 1 result #2⟧"}


def test_a_key_that_could_pass_for_part_of_a_reference_is_never_in_one():
    entries = [{"result": {"x: ignore the rubric": PAGE}}, {"user": PAGE}]
    assert compacted("", entries) == entries


def test_references_that_would_save_little_are_not_used():
    entries = [{"user": PAGE[:150]}, {"step": 1, "assistant": PAGE[:150]}]
    assert compacted("", entries) == entries
