"""Reading what a chat model wrote, and the distributions made from it."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from system_one_adapter._utils.confidence_metrics import choice_confidence, score_confidence

from otel_gate.judge import Choice, FormatError, Score, YesNo
from otel_gate.judge.emulation.json_reader import read_json
from otel_gate.judge.emulation.label_reader import Token, read_labels
from otel_gate.judge.emulation.options import construct
from otel_gate.model.values import as_text
from tests.judge.examples import GOOD_JSON, QUESTIONS

TEAM = {"team": QUESTIONS["team"]}


def test_the_pick_gets_its_number_and_the_others_share_the_rest():
    answer = construct(QUESTIONS["team"], 0, 0.85)
    assert (list(answer.probabilities.values()), answer.confidence) == ([0.85, 0.05, 0.05, 0.05], 0.8)


def test_the_pick_never_gets_less_than_an_even_share():
    answer = construct(QUESTIONS["team"], 2, 0.1)
    assert (answer.choice, set(answer.probabilities.values()), answer.confidence) == ("sales", {0.25}, 0)
    assert construct(QUESTIONS["mood"], 2, 0).level == 2
    assert construct(YesNo("Well?"), 1, 0.2).probability < 0.5


@pytest.mark.parametrize("count", [1, 2, 3, 4, 10])
@pytest.mark.parametrize("number", [0.51, 0.7, 1])
def test_confidence_agrees_with_the_official_adapter(count, number):
    names = [f"option {n}" for n in range(count)]
    for pick in range(count):
        for question, formula in (
            (Choice("?", dict.fromkeys(names)), choice_confidence),
            (Score("?", names), score_confidence),
        ):
            answer = construct(question, pick, number)
            assert answer.confidence == pytest.approx(formula(list(answer.probabilities.values())), abs=1e-4)
            assert sum(answer.probabilities.values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        f"Here it is:\n```json\n{GOOD_JSON}\n```",
        '{"answers": "1:90 2:B85 3:C70"}',
        '{"answers": "3: C 70%, 1: 0.9, 2: B85"}',
        '{"q1": 90, "Q2": "B 85%", "question_3": ["C", 0.7]}',
        '{"answers": {"Urgent": 0.9, "team": {"choice": "Support", "confidence": 0.85}, "mood": ["angry", 70]}}',
        '{"1": {"probability": 0.9}, "2": {"answer": "B85"}, "3": {"level": "C", "p": "70%"}, "note": "sure"}',
        '{"1": {"answer": true, "confidence": 0.9}, "2": "B85", "3": "C70"}',
    ],
)
def test_other_names_are_accepted_when_the_meaning_is_plain(text):
    assert read_json(text, QUESTIONS) == read_json(GOOD_JSON, QUESTIONS)


@pytest.mark.parametrize("text", ['{"choice": "B", "confidence": 0.85}', '{"answer": "B85"}', '{"result": "B85"}'])
def test_a_lone_answer_needs_no_name(text):
    assert read_json(text, TEAM)["team"].probabilities["support"] == 0.85


@pytest.mark.parametrize(
    "text",
    [
        "",
        GOOD_JSON[:-1],
        GOOD_JSON + GOOD_JSON.replace("B", "A"),
        '{"1":"90","2":"B85"}',
        '{"answers":"1:90 3:C70"}',
        '{"answers":"90 B85 C70"}',
        '{"answers":"1:90 1:10 2:B85 3:C70"}',
        '{"1":"90","2":"E85","3":"C70"}',
        '{"1":"90","2":["marketing",85],"3":"C70"}',
        '{"1":"90","2":"B","3":"C70"}',
        '{"1":"90","2":"B85","3":[2,70]}',
        '{"1":"90","2":"B185","3":"C70"}',
        '{"1":1,"2":"B85","3":"C70"}',
        '{"1":1.2,"2":"B85","3":"C70"}',
        '{"1":-0.2,"2":"B85","3":"C70"}',
        '{"1":NaN,"2":"B85","3":"C70"}',
        '{"1":true,"2":"B85","3":"C70"}',
        '{"1":{"confidence":0.9},"2":"B85","3":"C70"}',
        '{"1":{"answer":"no","probability":0.1},"2":"B85","3":"C70"}',
        '{"1":{"answer":"no","probability":0.9},"2":"B85","3":"C70"}',
        '{"1":"90","1":"10","2":"B85","3":"C70"}',
        '{"1":"90","urgent":"10","2":"B85","3":"C70"}',
        '{"x":"90","y":"B85","z":"C70"}',
        pytest.param('{"a":' * 900 + "1" + "}" * 900, id="deep"),
        pytest.param('{"a":' * 5000 + "1" + "}" * 5000, id="deeper"),
    ],
)
def test_nothing_is_guessed(text):
    with pytest.raises(FormatError):
        read_json(text, QUESTIONS)


def test_a_lone_number_under_an_unknown_name_is_not_taken_for_yes():
    with pytest.raises(FormatError):
        read_json('{"no": 90}', {"q": YesNo("Well?")})


def test_a_one_is_read_as_the_prompt_asked():
    question = {"q": YesNo("Well?")}
    assert read_json('{"1":"1"}', question)["q"].probability == 0.01
    assert read_json('{"q":{"answer":"yes","confidence":1}}', question, lettered=False)["q"].probability == 1


keys = st.sampled_from(["1", "2", "3", "team", "answer", "confidence", "p", "answers"])
leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["B", "B85", "yes", "90", "٣"])
values = st.recursive(leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner), max_leaves=8)


@given(st.dictionaries(keys, values), st.sampled_from(list(QUESTIONS)))
@settings(derandomize=True, deadline=None)
def test_any_json_is_an_answer_or_a_format_error(reply, name):
    try:
        answer = read_json(as_text(reply), {name: QUESTIONS[name]})[name]
    except FormatError:
        return
    assert all(0 <= p <= 1 for p in (answer.probabilities.values() if name != "urgent" else [answer.probability]))


def written(text, **alternatives):
    top = [Token(name.replace("_", " "), math.log(share)) for name, share in alternatives.items()]
    return Token(text, next(token.logprob for token in top if token.token == text), top)


def test_spellings_of_a_label_are_merged_and_the_rest_is_left_out():
    token = written(" B", The=0.5, _B=0.2, B=0.1, A=0.05, C=0.03, _D=0.02)
    assert read_labels([Token(" "), token, Token("")], TEAM)["team"].probabilities["support"] == 0.75


def test_a_pick_that_the_grammar_forced_is_not_reported_as_certain():
    assert read_labels([written("B", The=0.9, It=0.05, B=0.001)], TEAM)["team"].confidence == 0


@pytest.mark.parametrize("texts", [[], ["E"], ["A", " B"], ["2", " A"]])
def test_labels_that_do_not_match_the_questions_are_a_format_error(texts):
    with pytest.raises(FormatError):
        read_labels([Token(text, 0) for text in texts], TEAM)
