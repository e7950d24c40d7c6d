"""What each risk signal earns, and how much of what steps cite their evidence keeps.

usage: python -m tests.bench.accuracy FOLDER

FOLDER holds traces.jsonl.gz and labels.json: {"steps": [span id], "faults": [{"spans": [span id]}]}.
"""

import json
import statistics
import sys
from pathlib import Path

from otel_gate.evidence.evidence import cited_values
from otel_gate.gate import Gate
from otel_gate.model.values import as_text
from otel_gate.settings import Settings
from otel_gate.triage import grounding, signals
from tests.bench.captured import read


def caught(steps, labels, share):
    bad = {step.span.span_id for step in steps if step.decision.verdict == "BAD"}
    judged = {step.span.span_id for step in queue_of(steps)[: int(len(labels["steps"]) * share)]}
    return sum(not (bad | judged).isdisjoint(fault["spans"]) for fault in labels["faults"])


def queue_of(steps):
    uncertain = (step for step in steps if step.decision.verdict == "UNCERTAIN")
    return sorted(uncertain, key=lambda step: (-step.decision.risk, step.span.span_id))


def triage(spans):
    gate = Gate(Settings())
    return gate, [step for step in map(gate.triage, spans) if step]


def ablation(spans, labels):
    faulty = {span for fault in labels["faults"] for span in fault["spans"]}
    _, steps = triage(spans)
    print(f"| Without | Steps with it | Faults among them | Caught at 5% | At 10% | of {len(labels['faults'])}")
    print(f"| (nothing) | | | {caught(steps, labels, 0.05)} | {caught(steps, labels, 0.10)} |")
    lists = (signals.OF_ANSWERS, signals.OF_CALLS, signals.OF_CODE)
    for present in dict.fromkeys(signal.present for each in lists for signal in each):
        saved = [list(each) for each in lists]
        reasons = {signal.reason for each in lists for signal in each if signal.present is present}
        for each in lists:
            each[:] = [signal for signal in each if signal.present is not present]
        _, without = triage(spans)
        for each, original in zip(lists, saved, strict=True):
            each[:] = original
        having = [step.span.span_id for step in steps if reasons.intersection(step.decision.reason.split("; "))]
        counts = (
            len(having),
            len(faulty.intersection(having)),
            caught(without, labels, 0.05),
            caught(without, labels, 0.10),
        )
        print(f"| `{present.__name__}` | " + " | ".join(map(str, counts)) + " |")


def evidence(spans):
    gate, steps = triage(spans)
    jobs = {job.span_id: job.evidence for job in gate.account(steps)[0]}
    share = gate.ledger.cost_share
    sizes, contexts, cited, kept, instructed = [], [], 0, 0, 0
    for step in queue_of(steps):
        job, history = jobs[step.span.span_id], step.history or []
        sizes.append(len(as_text(job)))
        contexts.append(step.usage.input * 4 if step.usage else 0)
        instructed += all(turn.text in job.get("instructions", "") for turn in history if turn.role == "system")
        sourced = set(cited_values(step)) - set(grounding.ungrounded(cited_values(step), history))
        shown = as_text({part: value for part, value in job.items() if part != "step"}).lower()
        cited += len(sourced)
        kept += sum(grounding.plain(value).lower() in shown or value.lower() in shown for value in sourced)
    print(f"\nevidence: mean {statistics.mean(sizes):.0f} characters, most {max(sizes)};", end=" ")
    print(f"{sum(sizes) / sum(contexts):.0%} of the steps' own contexts")
    print(f"instructions whole in {instructed}/{len(sizes)} jobs; source kept for {kept}/{cited} values")
    print(f"projected cost share {share('projected'):.1%}, ungated {share('ungated'):.1%}")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    all_spans = read(folder / "traces.jsonl.gz")
    ablation(all_spans, json.loads((folder / "labels.json").read_text()))
    evidence(all_spans)
