from otel_gate.judge import Choice, Score, YesNo
from otel_gate.judge.blocking import wait_for
from otel_gate.judge.forms import Form, object_of

STATE = {"ticket": "I was charged twice."}
QUESTIONS = {
    "urgent": YesNo("Is it urgent?"),
    "team": Choice("Which team should take it?", {"billing": "money", "support": None, "sales": None, "legal": None}),
    "mood": Score("How upset is the writer?", ["calm", "annoyed", "angry"]),
}
GOOD_JSON = '{"1":"90","2":"B85","3":"C70"}'


def about_steps(count):
    faults = {"none": None, "unsupported": "states what the history does not support", "failed": "an error"}
    kinds = {"sound": lambda n: YesNo(f"Is step {n} sound?"), "fault": lambda n: Choice(f"Step {n}'s fault?", faults)}
    return {f"{kind} {n}": make(n) for n in range(count) for kind, make in kinds.items()}


def _steps(reply):
    if not isinstance(reply.get("steps"), list):
        raise ValueError(f"no steps in {reply}")
    return reply["steps"]


_STEPS = {"type": "array", "items": {"type": "integer", "minimum": 1, "maximum": 3}, "maxItems": 2}
FORM = Form("List the wrong steps.", "Reply in JSON.", object_of(steps=_STEPS), 50, _steps)
WRITTEN = '{"steps": [2]}'


def write(judge, **options):
    return wait_for(judge.write_async(STATE, FORM, **options))
