"""For every step, the evidence holds what its model saw, and nothing of another thread's that it did not see."""

import json
import random
import re
from itertools import count, permutations

import pytest

from otel_gate.conversations.threads import thread_of, threads_of
from otel_gate.evidence.plan import plans
from otel_gate.evidence.render import evidence_of
from otel_gate.gate import Gate
from otel_gate.model.conversation import id_of_step
from otel_gate.review.datasets import examples_of
from otel_gate.settings import Settings
from otel_gate.store import open_queue
from tests.spans import assistant, call, chat, closed, result, span, system, tool, user

SECOND = 10**9


def evidence_for_step(conversation, texts, step):
    """Without what came after it and the closing mark, which a judge reads too."""
    thread = thread_of(conversation, step)
    end = max(place for place, line in enumerate(thread) if line.step == step)
    state = evidence_of(conversation, texts, next(plans([thread[: end + 1]], [step]))).state
    return state | {"transcript": state["transcript"][:-1]}


def marks_in(value):
    return re.findall(r"m\d+x", json.dumps(value))


def answer(call_part, value):
    part = {"type": "tool_call_response", "response": value} | ({"id": call_part["id"]} if "id" in call_part else {})
    return {"role": "tool", "parts": [part]}


class Session:
    """Makes up the spans of one session id. Each message has a mark of its own, apart from a few stock phrases."""

    def __init__(self, seed):
        self.dice, self._numbers, self._now = random.Random(seed), count(1), 1000 * SECOND
        self.has_ids, self.window = self.dice.random() < 0.6, self.dice.choice([None, None, 2, 4, 7])
        self.skew = self.dice.choice([0, 5 * SECOND])
        self.spans, self.expected, self.results = [], {}, {}
        for _ in range(self.dice.randint(1, 3)):
            self.chat() if self.dice.random() < 0.8 else self.batch()
        if self.dice.random() < 0.7:
            self.dice.shuffle(self.spans)

    def mark(self):
        return f"m{next(self._numbers)}x"

    def chat(self):
        """One person's turns, some of which they edit or have answered again."""
        history, starts, rules = [], [], system(f"Rules {self.mark()}.")
        for turn in range(self.dice.randint(2, 5)):
            if turn > 1 and self.dice.random() < 0.3:
                start = self.dice.choice(starts[1:])
                starts = [each for each in starts if each < start]
                history = history[: start + 1] if self.dice.random() < 0.5 else [*history[:start], user(self.mark())]
                starts.append(start)
            else:
                starts.append(len(history))
                history = [*history, user("Yes." if turn and self.dice.random() < 0.3 else self.mark())]
            history = self.run(rules, history, self.dice.randbytes(16).hex(), "aa" * 8, depth=0)

    def batch(self):
        trace, rules = self.dice.randbytes(16).hex(), system(f"Classify {self.mark()}.")
        self.chat()  # without it, nothing would say that these spans show whole histories
        for _ in range(self.dice.randint(2, 6)):
            self.model(rules, [user(self.mark())], [self.dice.choice(["Spam.", self.mark()])], trace, "aa" * 8)

    def run(self, rules, history, trace, parent, depth):
        for _ in range(self.dice.randint(0, 2)):
            calls = [call("get_balance", account=self.mark()) for _ in range(self.dice.randint(1, 3))]
            calls = [each | ({"id": f"call-{next(self._numbers)}"} if self.has_ids else {}) for each in calls]
            history = self.model(rules, history, [self.mark()] * self.dice.randint(0, 1) + calls, trace, parent)
            values = {id(each): self.mark() for each in calls}
            for each in self.dice.sample(calls, len(calls)):
                self.tool(each, values[id(each)], trace, parent, depth)
            history = history + [answer(each, values[id(each)]) for each in calls]
        return self.model(rules, history, [self.mark()], trace, parent)

    def tool(self, asked, value, trace, parent, depth):
        self.results[asked["arguments"]["account"]] = value
        own = f"{next(self._numbers):016x}"
        if not depth and self.dice.random() < 0.2:
            self.run(system("You are a helper."), [user(self.mark())], trace, own, depth + 1)
        attributes = tool(asked["name"], asked["arguments"], value)
        self.add(attributes | ({"gen_ai.tool.call.id": asked["id"]} if self.has_ids else {}), trace, parent, own)

    def model(self, rules, history, parts, trace, parent):
        start = max(0, len(history) - (self.window or len(history)))
        while start and history[start]["role"] == "tool":  # a provider refuses a result without its call
            start -= 1
        shown, own = [rules, *history[start:]], f"{next(self._numbers):016x}"
        self.add(chat(*parts, history=shown), trace, parent, own)
        self.expected[id_of_step(trace, own)] = marks_in([shown, parts]), marks_in([rules, history, parts])
        return [*history, assistant(*parts)]

    def add(self, attributes, trace, parent, own):
        self._now += SECOND
        at = self._now + self.dice.choice([0, self.skew])
        ids = {"trace_id": trace, "parent_id": parent, "span_id": own}
        self.spans.append(span(0, attributes | {"session.id": "s-1"}, start=at, end=at + SECOND // 2, **ids))


def assert_true_to(session, conversation, texts):
    for step, (saw, its_thread) in session.expected.items():
        found = marks_in(evidence_for_step(conversation, texts, step))
        assert [mark for mark in found if mark in saw] == saw
        assert [mark for mark in its_thread if mark in found] == found
    for thread in threads_of(conversation):
        asked = {line.call_id: marks_in(texts[line.digest])[0] for line in thread if line.role == "call"}
        answers = [(line.call_id, texts[line.digest]) for line in thread if line.role == "result"]
        assert all(session.results[asked[call_id]] == value for call_id, value in answers)


@pytest.mark.parametrize("seed", range(200))
def test_each_step_has_its_own_thread_whatever_the_order_the_clocks_and_the_window(seed):
    session = Session(seed)
    [opened] = closed(*session.spans)
    assert_true_to(session, opened.conversation, opened.texts)


@pytest.mark.parametrize("seed", range(200, 220))
def test_and_so_it_has_when_several_processes_store_it(seed, tmp_path):
    session, settings = Session(seed), Settings(queue=str(tmp_path / "queue.db"), audit_rate=1)
    gates = [Gate(settings), Gate(settings)]
    with open_queue(settings) as queue:
        for each in session.spans:
            gate = session.dice.choice(gates)
            queue.put(gate.account(filter(None, [gate.triage(each)])))
        [stored] = queue.conversations()
        assert_true_to(session, stored, texts := queue.texts([stored]))
    for example in examples_of(stored, stored.steps, texts):
        messages = example["input"]["messages"] + example["output"]["messages"]
        asked = {each["id"]: marks_in(each)[0] for message in messages for each in message.get("tool_calls", ())}
        assert all(session.results[asked[m["tool_call_id"]]] == m["content"] for m in messages if m["role"] == "tool")


def evidence(*spans):
    """Of the last of them."""
    [opened] = closed(*(spans := [each if hasattr(each, "span_id") else span(n, each) for n, each in enumerate(spans)]))
    return evidence_for_step(opened.conversation, opened.texts, id_of_step(spans[-1].trace_id, spans[-1].span_id))


def test_the_calls_of_a_batch_under_one_root_stay_apart():
    calls = [chat("Noted.", history=[system("Classify."), user(f"Customer {n}")]) for n in range(60)]
    assert evidence(*calls)["transcript"] == [{"user": "Customer 59"}, {"step": 1, "assistant": "Noted."}]


@pytest.mark.parametrize(
    ("alice", "bob"),
    [({"session.id": "default"},) * 2, ({"session.id": "s", "user.id": "a"}, {"session.id": "s", "user.id": "b"})],
)
def test_strangers_who_share_a_session_id_stay_apart_even_with_one_turn_each(alice, bob):
    first = span(0, chat("Noted.", history=[user("I live at 9 Elm Row.")]) | alice, trace_id="1" * 32)
    second = span(1, chat("9 Elm Row.", history=[user("Where do I live?")]) | bob, trace_id="2" * 32)
    assert evidence(first, second)["transcript"] == [
        {"user": "Where do I live?"},
        {"step": 1, "assistant": "9 Elm Row."},
    ]


def test_parallel_calls_of_one_tool_say_which_result_is_whose():
    calls = [call("get_balance", account="checking"), call("get_balance", account="savings")]
    results = [tool("get_balance", {"account": "savings"}, "9000"), tool("get_balance", {"account": "checking"}, "12")]
    found = evidence(chat(*calls), *results)["transcript"]
    assert found[-1] == {"for call": 1, "from": "get_balance", "result": "12"}


@pytest.mark.parametrize("sees_the_task", [True, False])
def test_what_one_agent_writes_and_the_next_reads_is_there_once_under_its_author(sees_the_task):
    draft, task = "The parcel was delivered to Leeds on Monday, and signed for by Ann.", user("Find P-1.")
    writer = chat(draft, history=[system("Research."), task]) | {"gen_ai.agent.name": "researcher"}
    reader = chat("Done.", history=[system("Edit."), *[task] * sees_the_task, user(draft)]) | {
        "gen_ai.agent.name": "editor"
    }
    found = evidence(writer, reader)["transcript"]
    assert [(each["agent"], each["assistant"]) for each in found if draft in each.values()] == [("researcher", draft)]


def texts_of_each_thread(*spans):
    [opened] = closed(*spans)
    return [" ".join(opened.texts[line.digest] for line in each) for each in threads_of(opened.conversation)]


@pytest.mark.parametrize("wrapped", [False, True])
def test_equal_calls_of_two_customers_keep_the_results_that_their_histories_show(wrapped):
    asked, made = [user("My balance?")], call("get_profile")
    first = [span(number, chat(made, history=asked)) for number in (0, 1)]
    tools = [
        span(n, tool("get_profile", {}, {"output": name} if wrapped else name)) for n, name in ((2, "Eve"), (3, "Dee"))
    ]
    last = [
        span(number, chat(f"Hello, {name}.", history=[*asked, assistant(made), result(name)]))
        for number, name in ((4, "Dee"), (5, "Eve"))
    ]
    for order in permutations([*first, *last]):
        answered = [each for each in texts_of_each_thread(*order, *tools) if "Hello" in each]
        assert sorted((each.count("Dee"), each.count("Eve")) for each in answered) == [(0, 2), (2, 0)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_stock_greeting_does_not_join_strangers(order):
    greeting = "Hello! How can I help you today?"
    first = span(0, chat(greeting, history=[user("I am Hal, of 5 Elm Street.")]))
    second = span(1, chat("Which order?", history=[assistant(greeting), user("Ivy wants a refund.")]))
    assert not any("Hal" in each and "Ivy" in each for each in texts_of_each_thread(*[first, second][::order]))


def test_two_agents_that_answer_each_other_keep_their_own_threads_in_any_order():
    said = ["I offer 10 for the lamp.", "I want 20 for the lamp.", "I can go to 15 at most.", "Deal at 15 then."]
    buyer, seller = [system("Buyer."), user("Start.")], [system("Seller."), user(said[0])]
    histories = [
        buyer,
        seller,
        [*buyer, assistant(said[0]), user(said[1])],
        [*seller, assistant(said[1]), user(said[2])],
    ]
    spans = [span(n, chat(said[n], history=history) | {"session.id": "s"}) for n, history in enumerate(histories)]
    for order in permutations(spans):
        assert not any("Buyer" in each and "Seller" in each for each in texts_of_each_thread(*order))


def test_half_of_an_emoji_loses_no_message():
    found = evidence(chat("Cut \ud83d", history=[user("A \U0001f600, a \\ud83d and a \udc00")]))["transcript"]
    assert found == [{"user": "A \U0001f600, a \\ud83d and a \ufffd"}, {"step": 1, "assistant": "Cut \ufffd"}]


def test_an_attempt_that_failed_stands_before_its_retry():
    asked = [user("Find P-1.")]
    failed = {key: value for key, value in chat("", history=asked).items() if "output" not in key}
    found = evidence(
        span(0, failed | {"error.type": "timeout"}, failed=True), span(1, chat("In Leeds.", history=asked))
    )
    assert [next(reversed(each)) for each in found["transcript"]] == ["user", "note", "assistant"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_that_the_next_history_tidies_up_does_not_split_the_thread(order):
    first = span(0, chat("<think>Hm.</think> Leeds.", history=[user("Where?")]))
    second = span(1, chat("Monday.", history=[user("Where?"), assistant("Leeds."), user("When?")]))
    [opened] = closed(*[first, second][::order])
    assert len(threads_of(opened.conversation)) == 1
