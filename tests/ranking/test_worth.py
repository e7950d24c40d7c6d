from otel_gate.model.conversation import Conversation, Line, State, StoredStep
from otel_gate.ranking import sample
from otel_gate.ranking.worth import ALREADY_FOUND, chosen_jobs, segments_of


def ranked(*risks):
    """A job for each risk, each of 1,000 tokens."""
    steps = [
        StoredStep(str(n), "t", str(n), "UNCERTAIN", "", "", risk, state=State.QUEUED) for n, risk in enumerate(risks)
    ]
    conversation = Conversation("0" * 16, "shop", "t", steps=steps)
    conversation.lines = [Line(step.id, "call", 1000, step=step.id, tool="send") for step in steps]
    conversation.segments = segments_of(conversation)
    return conversation


def chosen(*arguments):
    return [int(job.id) for job in chosen_jobs(*arguments).jobs]


def test_a_call_goes_as_far_as_is_worth_the_margin():
    conversation = ranked(0.001, 0.7, 0.2, 0.01)
    assert [chosen(conversation, margin, 40) for margin in (0, 1e-4, 3e-4)] == [[0, 1, 2, 3], [1, 2], [1]]


def test_when_money_is_short_one_call_takes_the_riskiest_and_stops_where_it_is_worth_most():
    assert chosen(ranked(0.3, 0.2, 0.5, 0.7), 1e-4, 3) == [0, 2, 3]
    assert chosen(ranked(0.1, 0.7, 0.1, 0.7, 0.7), 1e-4, 40, 3500) == [0, 1]


def test_a_call_whose_result_is_bad_has_little_left_to_find():
    conversation = ranked(0.5)
    conversation.steps.append(StoredStep("bad", "t", "bad", "BAD", "error_result", ""))
    conversation.lines.append(Line("error", "result", 10, step="bad", tool="send"))
    assert segments_of(conversation)[0].faults == 0.5 * ALREADY_FOUND


def test_a_long_result_just_before_a_job_is_priced_whole():
    conversation = ranked(0.5)
    before = segments_of(conversation)[0].tokens
    conversation.lines[:0] = [Line(f"page {number}", "result", 5000) for number in range(4)]
    assert segments_of(conversation)[0].tokens - before == 3 * 5000 + 1000


def test_a_conversation_that_would_use_up_the_random_sample_is_drawn_less_often():
    cheap, dear = ranked(0.1), ranked(0.1)
    sample.draw(cheap, 0.02, allowance=100, cost=1)
    sample.draw(dear, 0.02, allowance=100, cost=10)
    assert (cheap.chance, dear.chance) == (0.02, 0.005)
