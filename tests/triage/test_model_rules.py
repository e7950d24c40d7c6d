import pytest

from otel_gate.model.span import JUDGE_TRACE_PREFIX
from tests.spans import assistant, call, chat, decisions, definition, last, result, span, system, tool, user, without

TOOLS = [definition("get_parcel", id="string"), definition("send_label", id="string")]
LOOKED_UP = [user("Send me the label for P-7731."), assistant(call("get_parcel", id="P-7731")), result({"weight": 3})]


def risk(*run):
    return decisions(*run)[-1].risk


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (chat(call("get_parcel", id="P-1"), tools=TOOLS), "OK read_only_calls"),
        (chat("Let me look.", call("get_parcel", id="P-1")), "OK read_only_calls"),
        (chat(" ".join(map(str, range(200))), call("get_parcel", id="P-1")), "UNCERTAIN unverified"),
        (chat(call("get_parcel", id="P-1"), call("send_label", id="P-1")), "UNCERTAIN state_change"),
        (chat(call("query_database", sql="DELETE FROM parcels")), "UNCERTAIN unknown_effect"),
        (chat(call("query_database", sql="-- tidy\nUPDATE parcels p SET kg = 0")), "UNCERTAIN unknown_effect"),
        (chat(call("query_database", sql="SELECT 1; TRUNCATE parcels")), "UNCERTAIN unknown_effect"),
        (chat(call("query_graph", query="MATCH (n) SET n.kg = 0")), "UNCERTAIN unknown_effect"),
        (chat(call("fetch", options={"method": "post"})), "UNCERTAIN unknown_effect"),
        (chat(call("read_mail", mark_as_read=True)), "UNCERTAIN unknown_effect"),
        (chat(call("search_help", query="how to delete from a list")), "OK read_only_calls"),
        (chat('{\n "weight": 3\n}\nThat is the record.'), "UNCERTAIN final_answer"),
        (chat('{"weight": 3} }'), "UNCERTAIN invalid_output"),
        (chat(call("final_answer", answer="3 kg")), "UNCERTAIN final_answer"),
        (chat(call("get_depot"), tools=TOOLS), "BAD unknown_tool"),
        (chat(call("get_depot"), tools=[*TOOLS, {"type": "mcp"}]), "OK read_only_calls"),
        (chat(call("get_parcel", id=7), tools=TOOLS), "BAD invalid_arguments"),
        (chat(call("get_parcel") | {"arguments": '{"id": "P'}), "BAD invalid_arguments"),
        (chat(call("get_parcel") | {"arguments": None}), "UNCERTAIN no_content"),
        (chat(finish="tool_calls"), "BAD invalid_arguments"),
        (chat("It weighs 3 kg."), "UNCERTAIN final_answer"),
        (chat("It weig", finish="length"), "BAD cut_off"),
        (chat(" "), "BAD empty_answer"),
        (chat({"type": "blob", "modality": "image"}, finish="stop"), "UNCERTAIN final_answer"),
        (chat('{"weight": }') | {"gen_ai.output.type": "json"}, "BAD invalid_output"),
        (chat('```json\n{"weight": 3}\n```') | {"gen_ai.output.type": "json"}, "UNCERTAIN final_answer"),
        (chat('{"weight": }'), "UNCERTAIN invalid_output"),
        (without(chat("3 kg"), "gen_ai.output.messages"), "UNCERTAIN no_content"),
        (chat("3 kg") | {"gen_ai.output.messages": '[{"role": "assist'}, "UNCERTAIN no_content"),
    ],
)
def test_a_model_call_gets_its_verdict(step, expected):
    assert last(step) == expected


@pytest.mark.parametrize(
    ("name", "fields", "expected"),
    [
        ("listDepots", {}, "read_only_calls"),
        ("github_search_issues", {}, "read_only_calls"),
        ("get_refund_status", {}, "read_only_calls"),
        ("get_or_create_label", {}, "state_change"),
        ("check_out", {}, "state_change"),
        ("validate_and_capture_payment", {}, "state_change"),
        ("verify_and_disburse", {}, "unknown_effect"),
        ("get_quote_and_bind_policy", {}, "unknown_effect"),
        ("find_user_by_name_and_zip_code", {}, "read_only_calls"),
        ("email.search", {}, "read_only_calls"),
        ("buscar_pedido", {}, "read_only_calls"),
        ("buscar_y_eliminar", {}, "state_change"),
        ("mark_read", {}, "state_change"),
        ("scan_job_delete", {}, "unknown_effect"),
        ("search_replace", {}, "unknown_effect"),
        ("page_oncall", {}, "unknown_effect"),
        ("trigger_scan", {}, "unknown_effect"),
        ("page_down", {}, "read_only_calls"),
        ("run_query", {}, "unknown_effect"),
        ("weather", {}, "unknown_effect"),
        ("weather", {"description": "Fetches the forecast."}, "read_only_calls"),
        ("find_stale", {"description": "Deletes stale rows."}, "state_change"),
        ("weather", {"annotations": {"readOnlyHint": True}}, "read_only_calls"),
        ("get_ticket", {"annotations": {"readOnlyHint": False}}, "state_change"),
    ],
)
def test_a_tool_is_read_only_by_its_annotation_name_or_description(name, fields, expected):
    assert decisions(chat(call(name), tools=[definition(name) | fields]))[0].rule == expected


def test_a_reason_does_not_quote_what_a_model_wrote_in_place_of_a_name():
    [decision] = decisions(chat(call("login --password hunter2"), tools=TOOLS))
    assert decision.rule == "unknown_tool"
    assert "hunter2" not in decision.reason


def test_the_users_settings_outrank_a_tools_name():
    assert last(chat(call("weather")), tools={"weather": {"read_only": True}}) == "OK read_only_calls"
    assert last(chat(call("get_ticket")), tools={"get_ticket": {"read_only": False}}) == "UNCERTAIN state_change"


SENT = [*LOOKED_UP, assistant(call("send_label", id="P-7731"))]


@pytest.mark.parametrize(
    ("answer", "history", "expected"),
    [
        ("I have sent the label.", LOOKED_UP, "BAD claim_without_call"),
        ("The label has been sent.", [*SENT, result({"ok": False})], "BAD claim_without_call"),
        ("The label has been sent.", LOOKED_UP, "UNCERTAIN claim_without_call"),
        ("I've refunded the postage.", LOOKED_UP, "UNCERTAIN claim_without_call"),
        ("I have sent it.", [user("Hello"), assistant("Hi."), *LOOKED_UP], "UNCERTAIN claim_without_call"),
        ("I have sent the label.", [*SENT, result({"ok": True})], "UNCERTAIN final_answer"),
        ("I have sent the label.", [*SENT, result("Error: busy"), SENT[-1], result("done")], "UNCERTAIN final_answer"),
        ("The label was sent to you.", LOOKED_UP, "UNCERTAIN claim_without_call"),
        ("I have sent the label.", LOOKED_UP[2:], "UNCERTAIN final_answer"),
        ("The label has not been sent.", LOOKED_UP, "UNCERTAIN final_answer"),
        ("Once it has been sent you will know.", LOOKED_UP, "UNCERTAIN final_answer"),
        ("It has been cancelled.", [*LOOKED_UP[:2], result({"state": "canceled"})], "UNCERTAIN final_answer"),
        ("No problem, I've sent the label.", LOOKED_UP, "BAD claim_without_call"),
        ("After checking, I have sent it.", LOOKED_UP, "BAD claim_without_call"),
        ("I have sent it.", [*LOOKED_UP[:2], result({"consent": True})], "BAD claim_without_call"),
        ("I have sent it.", [*SENT, result({"status": "failed", "id": 7})], "BAD claim_without_call"),
        ("Done! Label sent.", LOOKED_UP, "UNCERTAIN claim_without_call"),
        ("Your label was sent to Leeds.", LOOKED_UP, "UNCERTAIN claim_without_call"),
        ("Your label is sent by post each week.", LOOKED_UP, "UNCERTAIN final_answer"),
        ("I sent it, but the printer rejected it.", [*SENT, result({"ok": False})], "UNCERTAIN final_answer"),
        ("Here is a draft:\nDear Ann, I have sent the label.", LOOKED_UP, "UNCERTAIN final_answer"),
        ('It means "I have sent the label".', LOOKED_UP, "UNCERTAIN final_answer"),
        ("A probe has been sent to Mars.", [user("What is new in space?")], "UNCERTAIN final_answer"),
        ("I paid close attention.", LOOKED_UP, "UNCERTAIN final_answer"),
        ("I have updated the wording below.", LOOKED_UP, "UNCERTAIN final_answer"),
    ],
)
def test_a_claim_is_bad_only_when_the_history_disproves_it(answer, history, expected):
    [decision] = decisions(chat(answer, history=history, tools=TOOLS))
    assert f"{decision.verdict} {decision.rule}" == expected
    assert (decision.risk >= 0.8) == (expected == "UNCERTAIN claim_without_call")


def test_a_tool_span_supports_a_claim_that_a_trimmed_history_does_not():
    answer = chat("I have sent the label.", tools=TOOLS)
    assert last(tool("send_label", {}, {"ok": True}), answer) == "UNCERTAIN final_answer"


def test_an_agent_span_that_arrives_before_its_steps_is_not_accused():
    agent = chat("I have sent the label.", tools=TOOLS) | {"gen_ai.operation.name": "invoke_agent"}
    assert last(agent) == "UNCERTAIN final_answer"


@pytest.mark.parametrize(
    ("reply", "resolved"),
    [
        ("Which depot do you mean?", True),
        ("I can help with that. Could you give me the postcode for P-7731?", True),
        ("Could you please send me your password?", False),
        ("¿Podría indicarme el número de pedido?", True),
        ("您的订单号是多少？", True),
        ("Your parcel is in Leeds. Anything else?", False),
        ("Your parcel is in Leeds, do you want it moved?", False),
        ("Unfortunately I cannot do that. Shall I try something else?", False),
        ("Thank you!", False),
        ("I checked and there are no vans. Anything else?", False),
        ("Sorry for the wait, your refund is approved. Anything else?", False),
        ("Cancelled, anything else?", False),
    ],
)
def test_a_reply_that_only_asks_is_named(reply, resolved):
    assert (last(chat(reply)) == "UNCERTAIN question_only") is resolved


def test_a_question_after_a_failed_call_is_escalated():
    assert last(tool("send_label", {}, "Error: busy"), chat("Anything else?")) == "UNCERTAIN final_answer"


def test_searches_that_barely_differ_are_a_loop():
    queries = [f"opening hours of the Leeds parcel depot {word}" for word in ("today", "now", "Monday")]
    found = decisions(*(chat(call("web_search", query=query)) for query in queries))
    assert [decision.rule for decision in found] == ["read_only_calls", "read_only_calls", "loop"]


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("<code>\nprint(re.findall('\\d', page))", "UNCERTAIN code_action"),
        ("```py\nfinal_answer(3)\n```", "UNCERTAIN final_answer"),
        ("<code>\nprint(weigh(\n</code>", "BAD invalid_output"),
    ],
)
def test_code_written_as_an_action_must_parse(reply, expected, recwarn):
    assert last(chat(reply, history=[system("End with final_answer(x)."), user("Weigh it.")])) == expected
    assert not recwarn.list


def test_a_broken_snippet_in_an_answer_is_not_an_action():
    assert last(chat("Your bug is here:\n```python\nprint(\n```")) == "UNCERTAIN final_answer"


def test_the_judges_own_calls_are_not_steps():
    assert last(span(0, chat("yes"), trace_id=JUDGE_TRACE_PREFIX + "1" * 16)) is None


@pytest.mark.parametrize("tools", [None, [*TOOLS, definition("cancel_parcel")]])
@pytest.mark.parametrize(
    ("asked", "alarm"),
    [("Please cancel P-7731.", True), ("P-7731 was canceled, I think.", False), ("Where is P-7731?", False)],
)
def test_saying_that_a_requested_action_has_been_done_needs_a_call(asked, alarm, tools):
    answer = chat("Your parcel has been cancelled.", history=[user(asked), *LOOKED_UP[1:]], tools=tools)
    assert (risk(answer) >= 0.8) is alarm
