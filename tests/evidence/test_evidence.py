import json

from tests.spans import assistant, call, chat, gate, result, span, system, tool, user, without

KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"
CARD = "4242 4242 4242 4242"


def evidence(*run, **settings):
    one = gate(**settings)
    jobs, _ = one.account([one.triage(span(number, attributes)) for number, attributes in enumerate(run)])
    return jobs[-1].evidence


def test_evidence_holds_the_results_that_the_step_cites_and_marks_what_it_leaves_out():
    depots = {"depots": [{"id": f"D-{1000 + n}", "town": f"town {n}"} for n in range(200)]}
    history = [system("Be exact."), user("Move my parcel.")]
    history += [assistant(call("list_depots")), result(depots), assistant(call("get_weather")), result("Rain")]
    history += [assistant("Shall I use town 150?"), user("Yes.")]
    assert evidence(chat(call("move_parcel", depot="D-1150"), history=history)) == {
        "instructions": "Be exact.",
        "task": "Move my parcel.",
        "history": [
            {"tool": "list_depots", "arguments": {}, "result": {"depots": [depots["depots"][150], "[cut 199]"]}},
            "[cut 1]",
            {"assistant": "Shall I use town 150?"},
            {"user": "Yes."},
        ],
        "step": {"calls": [{"tool": "move_parcel", "arguments": {"depot": "D-1150"}}]},
    }


def test_a_value_deep_in_plain_text_keeps_its_surroundings():
    page = "filler " * 5000 + "the van is V-2290 today" + " filler" * 5000
    shown = evidence(chat("Van V-2290.", history=[user("Which van?"), assistant(call("get_page")), result(page)]))
    assert "the van is V-2290 today" in (kept := shown["history"][0]["result"])
    assert kept.startswith("[cut]")
    assert len(kept) < 1300


def test_evidence_is_capped_whatever_the_span_holds():
    long = "word " * 100_000
    history = [
        system(long),
        user(long),
        *[assistant(call("get_page", q=long[:900])), result(long[:9000]), user(long[:9000])] * 50,
    ]
    shown = json.dumps(evidence(chat(long, *[call("send_page", text=long[:9000])] * 50, history=history)))
    assert 20_000 < len(shown) < 45_000


def test_an_answer_comes_with_the_writes_that_it_reports_on():
    history = [user("Send it."), assistant(call("send_label")), result("done"), assistant(call("get_van")), result("a")]
    assert [entry["tool"] for entry in evidence(chat("Sent.", history=history))["history"]] == ["send_label", "get_van"]


def test_a_cited_value_outlasts_a_long_task_and_many_later_results():
    task = user("filler " * 1000 + "van V-2290" + " filler" * 1000)
    history = [task, assistant(*[call("get_page")] * 50), *[result("word " * 200)] * 50]
    assert "van V-2290" in json.dumps(evidence(chat("It is V-2290.", history=history))["history"])


def test_cut_marks_count_towards_the_cap():
    shown = evidence(chat(call("send_label"), history=[user("a"), assistant("b")] * 2000))
    assert len(json.dumps(shown["history"], separators=(",", ":"))) < 12_100


def test_an_image_is_marked_as_left_out():
    assert evidence(chat({"type": "blob", "modality": "image"}, finish="stop"))["step"]["says"].startswith("[cut")


def test_a_step_with_no_history_of_its_own_borrows_the_runs():
    run = [chat(call("get_parcel")), tool("get_parcel", {}, "3 kg"), without(chat("3 kg"), "gen_ai.input.messages")]
    shown = evidence(*run)
    assert (shown["task"], shown["history"][0]["result"]) == ("Help me with parcel P-7731.", "3 kg")


def test_secrets_are_masked_in_every_part_of_the_evidence():
    secret = f"{KEY} {CARD}"
    history = [system(secret), user(secret), assistant(call("get_parcel", note=secret)), result({"note": secret})]
    shown = json.dumps(evidence(chat(secret, call("send_label", note=secret), history=history)))
    assert shown.count("[masked:") == 12


def test_when_the_mask_function_raises_nothing_is_stored_or_logged_and_the_loss_is_counted(caplog):
    one = gate(mask_function=int)
    assert one.account([one.triage(span(0, chat("a private answer")))])[0] == []
    assert one.ledger.total("gate.jobs.lost", reason="no_evidence") == 1
    assert "ValueError" in caplog.text
    assert "parcel" not in caplog.text


def test_when_the_provider_holds_the_history_the_task_comes_from_the_runs_first_call():
    shown = evidence(chat(call("get_parcel")), *[chat("3 kg", history=[result("3 kg")])] * 2)
    assert shown["task"] == "Help me with parcel P-7731."


def test_documents_that_fit_are_kept_whole():
    documents = [{"page": "The depot opens at nine on weekdays. " * 9}, {"page": "Van V-2290 is electric. " * 9}]
    history = [user("When can I see the van?"), assistant(call("search_docs")), result(documents)]
    assert evidence(chat("V-2290 is there from nine.", history=history))["history"][0]["result"] == documents
