from otel_gate.judge import Choice, Score, YesNo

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
