import io
import json
import re
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

import otel_gate
from otel_gate.formats.files import read_file
from tests.bench.captured import FRAMEWORKS, read
from tests.processor.service import Service
from tests.spans import gate, span

seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)

_SOURCE = "".join(path.read_text() for path in sorted((Path(otel_gate.__file__).parent / "dialects").glob("*.py")))
WORDS = st.sampled_from(sorted(set(re.findall(r'"([\w.-]+)"', _SOURCE)) - {"gate.verdict", "gate.rule"}))
RUNS = [read(path) for path in sorted(FRAMEWORKS.glob("*/*.jsonl"))]
CONTENT = re.compile(r"messages|\.value|arguments|result|\.args|response\.(text|toolCalls)|entity\.(in|out)put")

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 10**6) | WORDS | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=10,
)
values = WORDS | st.text(max_size=20) | st.integers(-(2**63), 2**63 - 1) | st.floats() | json_values.map(json.dumps)


@st.composite
def damaged_attributes(draw):
    """A real span's attributes with some replaced, cut, removed or added."""
    attributes = dict(draw(st.sampled_from([each for run in RUNS for each in run])).attributes)
    for key in draw(st.lists(st.sampled_from(sorted(attributes) or ["x"]), max_size=3, unique=True)):
        old = str(attributes.pop(key, ""))
        if draw(st.booleans()):
            attributes[key] = draw(values | st.integers(0, len(old)).map(lambda length, old=old: old[:length]))
    return attributes | draw(st.dictionaries(WORDS | st.just("gate.output"), values, max_size=3))


@seeded
@given(st.lists(damaged_attributes(), max_size=4))
def test_no_attributes_make_a_rule_raise_or_lose_a_job(run):
    one = gate()
    steps = [step for number, attributes in enumerate(run) if (step := one.triage(span(number, attributes)))]
    batch = one.account(steps)
    assert [step.decision for step in steps if step.decision.rule == "rule_error"] == []
    assert len(batch.jobs) + sum(count.lost == "no_content" for count in batch.counts) == sum(
        step.decision.verdict == "UNCERTAIN" and not step.is_duplicate for step in steps
    )


@settings(seeded, max_examples=100)
@given(st.lists(damaged_attributes(), min_size=1, max_size=4))
def test_any_attributes_get_the_same_verdicts_from_the_processor_and_from_the_wire(run):
    with Service(queue=None) as service:
        service.play(*run)
    wire = io.BytesIO(encode_spans(service.spans).SerializeToString())
    triage = gate().triage
    steps = [triage(each) for batch in read_file(wire, "wire") for each in batch]
    assert [step and step.decision.rule for step in steps] == [s.attributes.get("gate.rule") for s in service.spans]


@seeded
@given(st.sampled_from(RUNS), st.data())
def test_removing_content_never_turns_a_step_ok(run, data):
    def verdicts(spans):
        return [step and step.decision.verdict for step in map(gate().triage, spans)]

    index = data.draw(st.integers(0, len(run) - 1))
    content = sorted(filter(CONTENT.search, run[index].attributes))
    gone = data.draw(st.sets(st.sampled_from(content))) if content else set()
    kept = {key: value for key, value in run[index].attributes.items() if key not in gone}
    events = run[index].events if data.draw(st.booleans()) else ()
    stripped = [*run[:index], msgspec.structs.replace(run[index], attributes=kept, events=events), *run[index + 1 :]]
    for before, after in zip(verdicts(run), verdicts(stripped), strict=True):
        assert after != "OK" or before == "OK"
