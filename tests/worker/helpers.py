from tests.judge.fakes import Body
from tests.store.helpers import job


def steps(count, risk=0.5, first=0, **fields):
    return [job(first + number, risk, within=first, **fields) for number in range(count)]


def sound(*chances, picks=None):
    """Jev's reply, with these chances that steps 1, 2 and so on are sound, and these `picks` of a step."""

    def decide(request):
        def answer(name, question):
            if question["type"] == "noul":
                return {"noul": 0.9 if name == "serious" else chances[int(name.rpartition(".")[2]) - 1]}
            pick = (picks or {}).get(name, "none")
            odds = {option: float(option == pick) for option in question["criteria"]}
            return {"choice": pick, "confidence": 1, "probabilities": odds}

        answers = {name: {"type": q["type"], **answer(name, q)} for name, q in request.body["questions"].items()}
        return Body({"model": "house", "answers": answers, "usage": {"input_tokens": 100, "output_tokens": 0}})

    return decide
