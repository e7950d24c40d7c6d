from otel_gate.evidence.reading import DAMAGED, messages_of, start_of
from otel_gate.model.conversation import Conversation, StoredStep
from otel_gate.store.older.format_1 import unpack_evidence

OLD_EVIDENCE = {
    "instructions": "Be exact.",
    "task": "Refund it.",
    "history": ["[cut 2]", {"assistant": "Which?"}, {"tool": "find", "arguments": "{}", "error": "gone"}],
    "step": {"says": "On it.", "calls": [{"tool": "refund", "arguments": '{"id":7}'}], "error": "timeout"},
}


def test_a_job_of_format_1_reads_as_a_conversation():
    conversation = Conversation("key", "shop", "id", steps=[StoredStep("s", "", "", "UNCERTAIN", "", "")])
    messages = messages_of(conversation, unpack_evidence(conversation, dict(OLD_EVIDENCE)).texts)
    assert [(each.line.role, each.line.step, each.text) for each in messages] == [
        ("instructions", "", "Be exact."),
        ("user", "", "Refund it."),
        ("note", "", "[cut 2]"),
        ("assistant", "", "Which?"),
        ("call", "", "{}"),
        ("result", "", "gone"),
        ("assistant", "s", "On it."),
        ("call", "s", '{"id":7}'),
        ("note", "s", '{"error":"timeout"}'),
    ]
    assert start_of(messages, "s", 24) == 'On it. refund({"id":7})…'
    assert {each.text for each in messages_of(conversation, {})} == {DAMAGED}
