import pytest

from otel_gate.model.errors import SettingsError
from otel_gate.triage.risk.features import SIGNS, features_of
from otel_gate.triage.risk.model import load_model, risk_of
from otel_gate.triage.risk.refined import refine
from otel_gate.triage.risk.words import values_in
from tests.spans import assistant, call, chat, closed, decisions, gate, result, system, tool, user

ASKED = [user("Write to ann@depot.org about parcel P-7731.")]


def features(*run):
    [opened] = closed(*run)
    return list(features_of(opened.conversation, opened.texts))


def refined(*run, times=1, **settings):
    [opened] = closed(*run, **settings)
    for _ in range(times):
        refine(opened.conversation, opened.texts, load_model(None).of(""))
    return opened.conversation.steps[-1]


def letter(to, history=ASKED):
    return chat(call("send_letter", to=to), history=history)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("您的订单A1002已送达", {"A1002"}),
        ("注文番号はＡ１００２です。", {"A1002"}),
        ("주문A1002가 ann@example.com으로", {"A1002", "ann@example.com"}),
        ("คำสั่งซื้อA1002จัดส่งแล้ว", {"A1002"}),
        ("Order (A1002) is at https://shop.org/track.", {"A1002", "https://shop.org/track"}),
    ],
)
def test_values_are_found_with_or_without_spaces(text, values):
    assert values_in(text) == values


@pytest.mark.parametrize(
    ("source", "true", "made_up"),
    [
        ("Order A1002 was delivered on Monday.", "Order A1002 was delivered.", "Your refund B2077 is approved."),
        ("订单A1002已送达。", "您的订单A1002已送达", "退款B2077正在审核中"),
        ("注文Ａ１００２は配達済みです。", "注文A1002は配達済みです", "返金B2077を承認しました"),
        ("Заказ A1002 доставлен в понедельник.", "ЗАКАЗ A1002 доставлен", "Возврат B2077 уже одобрен"),
    ],
)
def test_an_answer_that_no_source_supports_is_riskier_in_any_script(source, true, made_up):
    history = [system(f"{source}\n" * 200), user("?")]
    sound, faulty = (refined(chat(answer, history=history)) for answer in (true, made_up))
    assert sound.reason == "an answer"
    assert "a number or an id that no source has" in faulty.reason or "phrasing" in faulty.reason
    assert faulty.risk > 5 * sound.risk


@pytest.mark.parametrize(
    ("to", "invented"), [("Ann@Depot.org", False), ("bob@depot.org", True), ("ann@parcel.org", True)]
)
def test_an_invented_value_is_named_once_and_never_quoted(to, invented):
    named = "; an id, address or URL in it appears nowhere earlier"
    assert refined(letter(to), times=2).reason == "a decision to change state" + named * invented


def test_the_agents_own_words_are_no_source():
    history = [*ASKED, assistant("I will write to bob@depot.org."), user("Go on.")]
    assert features(letter("bob@depot.org", history))[0].signs["invented_value"]


def test_a_step_is_read_with_what_came_before_and_what_happened_next():
    refused = {"error": "the mailbox is full"}
    again = [*ASKED, assistant(call("send_letter", to="ann@depot.org")), result(refused)]
    first, second, report = features(
        letter("ann@depot.org"),
        tool("send_letter", {"to": "ann@depot.org"}, refused),
        letter("ann@depot.org", again),
        tool("send_letter", {"to": "ann@depot.org"}, {"ok": True}),
        chat("Off it went.", history=[*again, again[1], result({"ok": True})]),
    )
    present = [{name for name, value in each.signs.items() if value >= 0.5} for each in (first, second, report)]
    assert present == [{"call_failed", "tried_again"}, {"after_failure", "tool_failed_before", "like_earlier"}, set()]
    assert [each.kind for each in (first, second, report)] == ["write", "write", "report"]


def test_a_user_who_asks_again_is_noticed():
    first, last = features(chat("Soon.", history=ASKED), chat("Later.", history=[*ASKED, assistant("Soon."), *ASKED]))
    assert (first.signs["user_came_back"], first.signs["ends_the_run"], last.signs["ends_the_run"]) == (1, False, True)


def test_a_write_closes_riskier_than_an_answer_and_a_question_at_a_low_risk():
    write, answer, question = (
        decisions(step)[0] for step in (letter("ann@depot.org"), chat("It is lost."), chat("What is your name?"))
    )
    assert write.risk > answer.risk > 0.03 > question.risk > 0


def test_alarms_and_own_rules_keep_their_risk_and_no_estimate_is_an_alarm():
    assert refined(chat("Your parcel has been cancelled.", history=[user("Please cancel P-7731.")])).risk == 0.85
    assert refined(chat(call("get_parcel")), rules=[lambda step: "UNCERTAIN"]).risk == 0.5
    assert 0 < risk_of(-1000) < risk_of(0) < risk_of(2) < risk_of(4) < risk_of(1000) < 0.8


def test_the_shipped_weights_cover_every_sign_and_credit_their_sources():
    assert load_model(None).weights.keys() >= SIGNS.keys()
    assert "WorkBench" in load_model(None).credit


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("{", "is not a file that"), ('{"format": 1, "closing": {}, "weights": {}}', "no weight")],
)
def test_a_bad_risk_model_is_refused_at_the_start(tmp_path, content, cause):
    if content:
        (tmp_path / "risk.json").write_text(content)
    with pytest.raises(SettingsError, match=f"risk_model: .*{cause}"):
        gate(risk_model=tmp_path / "risk.json")
