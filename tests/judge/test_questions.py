import msgspec
import pytest
import typesafe_sdk

from otel_gate.judge import Choice, InvalidRequest, TooLong, YesNo, parse_questions
from tests.judge.examples import QUESTIONS


def test_questions_read_back_from_their_json():
    assert parse_questions(msgspec.json.encode(QUESTIONS)) == QUESTIONS


def test_questions_written_by_the_official_sdk_are_read():
    theirs = typesafe_sdk.Noul(instructions={"task": "Spam?"}, criteria={"true": "an advert"})
    assert parse_questions({"q": theirs.model_dump()}) == {"q": YesNo({"task": "Spam?"}, {"true": "an advert"})}


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{", "not JSON"),
        ({}, "1 to 400"),
        ({str(n): YesNo("Well?") for n in range(401)}, "1 to 400"),
        ({"q": {"type": "box"}}, "'q'.*box"),
        ({"q": {"type": "noul"}}, "'q'.*needs instructions"),
        ({"q": {"type": "noul", "instruction": "typo"}}, "'q'.*unknown field"),
        ({"q": {"type": "choice", "criteria": ["a", "b"]}}, "'q'.*criteria"),
        ({"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}}, "1 to 255"),
        ({"q": {"type": "score", "criteria": list("abcdefghijk")}}, "1 to 10"),
    ],
)
def test_a_wrong_question_is_refused_with_its_cause(source, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse_questions(source)


def test_a_list_of_options_is_refused_where_it_is_written():
    with pytest.raises(InvalidRequest, match="map"):
        Choice("Which?", ["a", "b"])


def nested(depth):
    state = []
    for _ in range(depth - 1):
        state = [state]
    return state


def test_a_state_past_the_limits_is_refused_before_anything_is_sent(api, judge):
    jev = judge("jev")
    for state, cause in ((None, "expected text"), (object(), "JSON"), ("\ud800", "JSON"), (nested(65), "64 deep")):
        with pytest.raises(InvalidRequest, match=cause):
            jev.ask(state, QUESTIONS)
    with pytest.raises(TooLong, match="4 MiB"):
        jev.ask("x" * 2**22, QUESTIONS)
    assert not api.requests
    assert jev.ask(nested(64), QUESTIONS).answers.keys() == QUESTIONS.keys()
