import pytest

from otel_gate.model.conversation import Conversation, Line, State, StoredStep
from otel_gate.ranking import sample
from otel_gate.ranking.worth import ALREADY_FOUND, jobs_in_order, worth_of

WRITE, ACTION, ANSWER = "state_change", "unknown_effect", "final_answer"


def waiting(*jobs, tokens=3000):
    """A conversation with a job for each rule and risk, whose instructions take this many tokens."""
    steps = [
        StoredStep(str(n), "t", str(n), "UNCERTAIN", rule, "", risk, state=State.QUEUED)
        for n, (rule, risk) in enumerate(jobs)
    ]
    lines = [Line(step.id, "assistant" if step.rule == ANSWER else "call", 10, step=step.id) for step in steps]
    return Conversation("0" * 16, "shop", "t", steps=steps, lines=[Line("rules", "instructions", tokens), *lines])


@pytest.mark.parametrize("rule", [WRITE, ACTION])
def test_a_long_chat_with_a_write_outranks_a_short_one_of_doubtful_answers(rule):
    answers = [(ANSWER, 0.3)] * 4
    assert worth_of(waiting(*answers, (rule, 0.4), tokens=5000)) > worth_of(waiting(*answers, tokens=2000))


def test_twice_the_writes_in_twice_the_length_come_first_but_length_alone_does_not():
    one, two = [(WRITE, 0.4)], [(WRITE, 0.4)] * 2
    assert worth_of(waiting(*two, tokens=6500)) > worth_of(waiting(*one)) > worth_of(waiting(*one, tokens=6500))


def test_one_high_estimate_counts_for_less_than_several_that_add_up_to_it():
    assert worth_of(waiting(*[(ANSWER, 0.2)] * 3)) > worth_of(waiting((ANSWER, 0.7))) > worth_of(waiting((ANSWER, 0.2)))


@pytest.mark.parametrize("job", [("false_success", 0.85), ("my_own_rule", 0.6)])
def test_an_alarm_or_a_risk_that_the_user_gave_is_not_discounted(job):
    assert worth_of(waiting(job)) > worth_of(waiting((WRITE, 0.5)))


def test_learned_risks_are_ranked_by_their_sum_for_each_token():
    best, safe_writes = waiting((ANSWER, 0.3)), waiting(*[(WRITE, 0.02)] * 3)
    long = waiting(*[(ANSWER, 0.3)] * 2, tokens=7000)
    assert worth_of(safe_writes) > worth_of(long) > worth_of(best)
    assert worth_of(safe_writes, learned=True) < worth_of(long, learned=True) < worth_of(best, learned=True)


def test_length_is_free_for_a_judge_that_is_paid_by_the_call():
    short, long = waiting((WRITE, 0.4), tokens=100), waiting((WRITE, 0.4), tokens=9000)
    assert worth_of(short, by_the_call=True) == worth_of(long, by_the_call=True)


def test_only_queued_jobs_count():
    conversation = waiting((WRITE, 0.4), (WRITE, 0.4))
    both, conversation.steps[0].state = worth_of(conversation), State.DONE
    assert worth_of(conversation) == pytest.approx(both / 2)
    conversation.steps[1].state = State.DONE
    assert worth_of(conversation) == 0


def test_a_call_whose_result_is_bad_has_little_left_to_find():
    sound, failed = waiting((WRITE, 0.5)), waiting((WRITE, 0.5))
    for conversation, verdict in ((sound, "OK"), (failed, "BAD")):
        conversation.steps.append(StoredStep("result", "t", "result", verdict, "", ""))
        conversation.lines.append(Line("returned", "result", 10, step="result"))
    assert worth_of(failed) == pytest.approx(worth_of(sound) * ALREADY_FOUND)


def test_the_thread_with_the_write_is_judged_first():
    conversation = waiting((ANSWER, 0.5), (WRITE, 0.3))
    conversation.lines[-1] = Line("1", "call", 10, step="1", back=2)  # a branch beside the answer
    assert [job.rule for job in jobs_in_order(conversation)] == [WRITE, ANSWER]


def test_a_conversation_that_would_use_up_the_random_sample_is_drawn_less_often():
    cheap, dear = waiting((WRITE, 0.1)), waiting((WRITE, 0.1))
    sample.draw(cheap, 0.02, allowance=100, cost=1)
    sample.draw(dear, 0.02, allowance=100, cost=10)
    assert (cheap.chance, dear.chance) == (0.02, 0.005)
