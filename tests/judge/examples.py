from otel_gate.judge import Choice, Score, YesNo

STATE = {"ticket": "I was charged twice."}
QUESTIONS = {
    "urgent": YesNo("Is it urgent?"),
    "team": Choice("Which team should take it?", {"billing": "money", "support": None, "sales": None, "legal": None}),
    "mood": Score("How upset is the writer?", ["calm", "annoyed", "angry"]),
}
GOOD_JSON = '{"1":"90","2":"B85","3":"C70"}'
