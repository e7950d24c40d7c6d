import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from otel_gate.evidence.masking import masker, named_masker
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings

# Made up, and joined here so that no scanner takes them for live keys.
KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"
HEX = "9f3c71d0" + "be5a4e62" * 3
BASE64 = "TUlJRXZRSUJBREFOQmdrcWhraUc5dzBC" * 2
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))

mask = masker(Settings())
mask_named = named_masker(Settings())


def untagged(text):
    return re.sub(r"\[masked(:\d+)?\]", "█", text)


# What «these marks» enclose is to be masked, and nothing else.
SECRETS = [
    f"use «{KEY}».",
    "«AKIA" + "ABCDEFGHIJKLMNOP»",
    "«ghp_" + "a1" * 18 + "»",
    "«eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln».",
    "Authorization: Bearer «abc123def456ghi»",
    '{"Authorization": "Basic «YXBwOmh1bnRlcjI=»"}',
    "redis://app:«hunter2»@cache:6379",
    f"postgres://app:«p@ss»@db/x?sig=«{HEX}»&page=2",
    "Cookie: «a=b; session=abc»",
    f"«{BEGIN}\nMIIE\n{END}» ok",
    f"«{BEGIN}\n{BASE64}\n{BASE64}»\n[cut] and the text goes on",
    f"  1\t«{BEGIN}\n  2\t{BASE64}\n  3\tQQ==\n  4\t{END}»\n  5\tok",
    '{"api_key": "«letmein»", "n": 1}',
    '{"password": "«two words»"}',
    '{"pwd": "«it\'s \\"x»", "n": 1}',
    '{"api_keys": ["«first-one»", "«second-one»"], "n": ["kept"]}',
    '{"password_confirmation": "«letmein»", "cvv": "«123»"}',
    '{"SecretString": "«{\\"user\\": \\"app\\"}»"}',
    "DB_PASSWORD=«hunter22» ./run",
    "DB_PASS=«swordfish»\nDB_USER=app",
    f"AZURE_OPENAI_KEY=«{HEX}»",
    f"SECRET_KEY_BASE=«{HEX}»",
    "PGPASSWORD=«swordfish» psql",
    "Server=db;Password=«a;b,c!9»;Trusted=no",
    "aws_secret_access_key   = «wJal/K7MDENG»",
    'os.environ["API_KEY"] = "«letmein»"',
    'api_key: str = "«letmein»"',
    'os.getenv("DB_PASSWORD", "«hunter22»")',
    'user.setPassword("«hunter22»");',
    "CREATE USER app WITH PASSWORD '«swordfish»';",
    "CREATE USER app IDENTIFIED BY '«swordfish»';",
    "mysql -u root -p«swordfish» shop",
    "mysql --password «swordfish» db",
    "sshpass -p «swordfish» ssh host",
    "curl -u app:«hunter2» host",
    "curl -H 'X-Token: «abc123def456»' -u app:«hunter2» host",
    'smtp.login("ann", "«swordfish»")',
    "echo '«swordfish»' | sudo -S true",
    'user,password,api_key\nann,«swordfish»,«letmein»\nbob,"«hunter22»",\n\nand, then, prose',
    " id | password\n----+----------\n  1 | «swordfish»\n  2 | «hunter22»\n(2 rows)",
    "| Password | User |\n|-|-|\n| `«swordfish»` | annabel |",
    '#define WIFI_PASSWORD "«swordfish»"',
    "<password>«hunter22»</password>",
    '{"name": "DB_PASSWORD", "value": "«letmein»"}',
    "- name: DB_PASSWORD\n  value: «letmein»\n- name: PORT\n  value: 5432",
    "password:\n  «swordfish»\nuser: app",
    "password: |\n  «swordfish»\nuser: app",
    "**Password:** «swordfish»",
    "Your temporary password is: «Xk7#pq2!»",
    "The password for the admin account is «hunter22», so log in.",
    "Passwort: «geheim»",
    "数据库密码是«abc12345»。",
    "card «4242424242424242», «3782-822463-10005»",
    "card number «4222222222222»",
    "pay «DE89 3704 0044 0532 0130 00» EUR or «GB82WEST12345698765432»",
]
ORDINARY = [
    "a risk-adjusted-performance-measure",
    "parcel 4242424242424241",
    "at 1798872422000 ms",
    "shipped 4222222222222 today",
    '{"order_id": 4242424242424242}',
    "DE88 3704 0044 0532 0130 00",
    '{"max_tokens": 100000, "token": "USDC", "prior_authorization": "denied", "key": "PROJ-1234"}',
    '{"password": "", "token": null, "name": "Ann"}',
    '{"password": "Password must have eight characters"}',
    f'{{"next_page_token": "{HEX}", "public_key": "{HEX}", "secret_id": "{HEX}"}}',
    "PWD=/home/app",
    "the secret: practice every day",
    "The password is incorrect.",
    "Reset the password for user ann_lee_1234 today.",
    f'if text.startswith("{BEGIN}"):\n    return load_the_key(text)',
    'password = os.environ["DB_PASSWORD"]',
    'password = input("Password: ") or "none"',
    "connect(password=password, api_key=self.api_key, token=read_token())",
    "def log_in(password: str, api_key: SecretStr | None = None):",
    "password: ${DB_PASSWORD}\napi_key: <your key>\nsecret: ********",
    "password:\n  minimum: 8",
    "mysql -u root -p shop",
    '<label for="password">Password</label><input type="password" placeholder="Eight letters">',
    "secret = base64.b64decode(encoded)",
    "token,price\nUSDC,1.00",
    "connect(\n    user, password, host,\n    port, timeout, retries,\n)",
    "postgres://app:${PASSWORD}@db/x",
]


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["plain", "in JSON", "in JSON in JSON"])
@pytest.mark.parametrize("marked", SECRETS + ORDINARY)
def test_secrets_are_masked_and_nothing_else(marked, depth):
    text = re.sub("[«»]", "", marked)
    for _ in range(depth):
        text = json.dumps({"text": text}, ensure_ascii=False)
    masked = mask(text)
    assert mask(masked) == masked
    for _ in range(depth):
        masked = json.loads(masked)["text"]
    assert untagged(masked) == re.sub("«[^»]*»", "█", marked)


def test_a_masked_number_becomes_a_json_string():
    inner = json.dumps({"pin": 4821})
    text = json.dumps({"password": 12345678, "cards": [7, 4242424242424242], "a": "or 4242424242424242", "b": inner})
    assert json.loads(untagged(mask(text))) == {"password": "█", "cards": [7, "█"], "a": "or █", "b": '{"pin": "█"}'}


PIECES = ["password", "api_key", "value", "Bearer ", "mysql -p", "://a:", "@", "hunter22", "4242424242424242", KEY]
PIECES += [BEGIN, BASE64, END, " is ", *"=:,\"'`\\ \n\té[]{}()<>"]
texts = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
documents = st.recursive(
    texts | st.sampled_from([4242424242424242, -12345678, 1234.5678, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=6,
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(documents, st.sampled_from([{}, {"indent": 1}, {"separators": (",", ":")}]))
def test_masked_json_is_still_json(document, layout):
    json.loads(mask(json.dumps({"password": document}, **layout)))


def test_a_secret_is_found_wherever_it_stands_in_a_long_text():
    for padding in range(16_340, 16_390):
        assert untagged(mask("İ" * padding + " password=hunter22 4242 4242 4242 4242")).endswith(" password=█ █")


def test_a_secret_is_masked_whole_however_long_and_even_when_cut_short():
    assert untagged(mask(f'secret="{BASE64 * 500}" token={BASE64 * 500} password: "hunt')) == (
        'secret="█" token=█ password: "█'
    )


def test_equal_secrets_get_equal_placeholders_in_any_form():
    forms = ["password=hünter/22", json.dumps({"pwd": "hünter/22"}), "The password is hünter/22.", "It is hünter/22."]
    cards = ["4242 4242 4242 4242", "4242424242424242"]
    masked = mask_named("", [*forms, *cards, "password=hünter/23", "5555555555554444"])
    tags = [re.search(r"\[masked.*?]", text)[0] for text in masked]
    assert [tags.index(tag) for tag in tags] == [0, 0, 0, 0, 4, 4, 6, 7]


def test_outside_a_conversation_a_placeholder_does_not_follow_from_the_value():
    assert {mask(f"cvv={n:03}") for n in range(1000)} == {"cvv=[masked]"}
    assert len({mask_named("cvv", "123") for _ in range(20)}) > 1


@pytest.mark.parametrize(
    ("name", "value", "masked"),
    [
        ("db.password", "letmein", "█"),
        ("http.request.header.x-api-key", ("letmein",), ("█",)),
        ("http.request.header.authorization", ("Basic YXBwOmh1bnRlcjI=",), ("█",)),
        ("http.request.header.cookie", ("a=b; session=abc",), ("█",)),
        ("payment", 4242424242424242, "█"),
        ("payments", (7, 4242424242424242), ("7", "█")),
        ("user", {"pin": 4821, "note": f"has {KEY}", "age": 48}, {"pin": "█", "note": "has █", "age": 48}),
        ("order.id", 4242424242424242, 4242424242424242),
        ("gen_ai.usage.input_tokens", 12345678, 12345678),
        ("has_password", True, True),
        ("token", "USDC", "USDC"),
    ],
)
def test_a_named_value_is_masked_by_its_name_too(name, value, masked):
    assert untagged(repr(mask_named(name, value))) == repr(masked)


def test_masking_can_be_switched_off():
    assert masker(Settings(mask=False))(KEY) == named_masker(Settings(mask=False))("password", KEY) == KEY


def test_users_can_add_patterns_and_a_function():
    own = masker(Settings(mask_patterns=(r"EMP-\d+",), mask_function=lambda text: text.replace("ask", "ASK", 1)))
    assert untagged(own(f"ask EMP-12 for {KEY}")) == "ASK █ for █"
    with pytest.raises(SettingsError, match="mask_patterns"):
        masker(Settings(mask_patterns=("(",)))
