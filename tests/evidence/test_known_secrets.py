"""What is known to be secret, and where it is then masked, in the conversations that the gate keeps open."""

import json

import pytest

from otel_gate.conversations.secrets import MAX_SECRETS
from otel_gate.evidence import open_secrets
from tests.spans import assistant, call, chat, closed, gate, span, tool, user

QUEUE = {"queue": "unused.db"}


def texts(*run):
    [opened] = closed(*run, **QUEUE)
    return [opened.texts[line.digest] for line in opened.conversation.lines if line.digest]


def test_a_secret_is_masked_before_within_and_after_the_step_that_names_it():
    history = [user("Log me in."), assistant("Which word?"), user("marmalade")]
    assert texts(
        chat("So marmalade?", history=history),
        chat(call("login", password="marmalade", pin=4821), history=[user("Yes, marmalade, and 4821.")]),
        chat("Used marmalade.", history=[user("Done?")]),
    )[2:] == [
        "[masked:1]",
        "So [masked:1]?",
        "Yes, [masked:1], and [masked:2].",
        '{"password":"[masked:1]","pin":"[masked:2]"}',
        "Done?",
        "Used [masked:1].",
    ]


@pytest.mark.parametrize(
    ("name", "value", "marked"),
    [
        ("pin", "2024", "«2024», (2024-05-01) 12024 2024.50 1.2024 P-2024 report_2024 x2024 是«2024»吗 «2024»."),
        ("cvv", "123", "1,123 or 123,000 at 12:123, but «123»"),
        ("password", "admin", 'administrator admin@x.org /srv/admin {"admin": "«admin»"} *«admin»*'),
        ("password", "masked", "«masked»"),
        ("password", "hunter22", r"ann/«hunter22» a\n«hunter22» p%3D«hunter22» hunter222"),
        ("password", 'é"b\\c/9', r"«é\"b\\c/9» «%C3%A9%22b%5Cc%2F9»" + ' «é"b\\c/9»'),
    ],
)
def test_a_value_is_masked_only_where_it_stands_alone(name, value, marked):
    said = marked.replace("«", "").replace("»", "")
    expected = "".join(
        part if at % 2 == 0 else "[masked:1]" for at, part in enumerate(marked.replace("»", "«").split("«"))
    )
    assert texts(chat(call("login", **{name: value}), history=[user(said)]))[0] == expected


@pytest.mark.parametrize(
    ("name", "returned", "masked"),
    [
        ("get_secret", "marmalade", "█"),
        ("mcp__vault__readSecretByName", "plum horse battery staple", "█"),
        ("vault_read", {"data": {"db": "x7!kQ2pz"}, "name": "prod-db1"}, '{"data":{"db":"█"},"name":"prod-db1"}'),
        ("fetch_api_key", {"value": "letmein", "state": "active"}, '{"value":"█","state":"active"}'),
        ("get_pin", "4821", "█"),
        ("reset_password", "Done. Use x7!kQ2pz now.", "Done. Use █ now."),
        ("reset_password", "sent", None),
        ("get_secret", "Error: access denied", None),
        ("get_secret", "No such secret.", None),
        ("list_secrets", '["prod-db1"]', None),
        ("get_password_policy", "strict", None),
        ("get_token_price", "1234.50USD", None),
        ("get_parcel", "x7!kQ2pz", None),
    ],
)
def test_a_tools_name_can_make_its_result_a_secret(name, returned, masked):
    assert texts(tool(name, {}, returned))[-1].replace("[masked:1]", "█") == (masked or returned)


def test_a_returned_secret_is_masked_in_the_answer():
    assert texts(tool("get_secret", {}, "marmalade"), chat("It is marmalade."))[-1] == "It is [masked:1]."


def test_a_trace_and_the_conversation_that_it_joins_share_their_secrets():
    named, other = {"session.id": "s"}, {"trace_id": "c" * 32}
    said = texts(
        span(0, chat("Not plum4711.", call("login", password="pear0815")) | named),
        span(1, chat("Not pear0815.", call("login", password="plum4711"), history=[user("Again.")]), **other),
        span(2, chat("Neither.", history=[user("Well?")]) | named, **other),
    )
    assert [text for text in said if "masked" in text] == [
        *("Not [masked:2].", '{"password":"[masked:1]"}'),
        *("Not [masked:1].", '{"password":"[masked:2]"}'),
    ]


def test_a_cut_leaves_no_part_of_a_secret_that_is_known_only_later():
    for padding in range(8_993, 9_001):
        page = "x " * padding + "hunter22xyz" + " y" * 50_000
        assert "hun" not in "".join(texts(tool("get_page", {}, page), chat(call("login", password="hunter22xyz"))))


def test_secrets_past_the_limit_are_still_masked_where_they_are_found():
    [*_, text] = texts(tool("get_users", {}, [{"password": f"word{n}"} for n in range(MAX_SECRETS + 5)]))
    assert [row["password"] for row in json.loads(text)[MAX_SECRETS - 1 :]] == ["[masked:256]", *["[masked]"] * 5]


def test_the_gate_forgets_the_oldest_conversations_secrets(monkeypatch):
    monkeypatch.setattr(open_secrets, "MAX_BYTES", 5_000)
    one = gate(**QUEUE)

    def known(number, session, *parts):
        step = one.triage(
            span(number, chat("Hm.", *parts, finish="length") | {"session.id": session}, trace_id=f"{number:032}")
        )
        return len(one.account([step]).records[-1].secrets)

    assert [known(n + 1, str(n), call("login", password=f"word{n}")) for n in range(10)] == [1] * 10
    assert (known(20, "0"), known(21, "9")) == (0, 1)
