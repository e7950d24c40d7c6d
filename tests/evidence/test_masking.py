import pytest

from otel_gate.evidence.masking import masker
from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings

KEY = "sk-" + "proj-a1B2c3D4e5F6g7H8i9J0"


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        (f"use {KEY}.", "use [masked]."),
        ("AKIA" + "ABCDEFGHIJKLMNOP", "[masked]"),
        ("ghp_" + "a1" * 18, "[masked]"),
        ("eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln", "[masked]"),
        ("Authorization: Bearer abc123def456ghi", "Authorization: Bearer [masked]"),
        ("redis://app:hunter2@cache:6379", "redis://app:[masked]@cache:6379"),
        ('{"api_key": "letmein", "n": 1}', '{"api_key": "[masked]", "n": 1}'),
        (r'"{\"password\": \"two words\"}"', r'"{\"password\": \"[masked]\"}"'),
        ("DB_PASSWORD=hunter22 ./run", "DB_PASSWORD=[masked] ./run"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- ok", "[masked] ok"),
        ("PGPASSWORD=swordfish psql", "PGPASSWORD=[masked] psql"),
        ("aws_secret_access_key   = wJal/K7MDENG", "aws_secret_access_key   = [masked]"),
        ('{"password": 12345678, "cvv": "123"}', '{"password": [masked], "cvv": "[masked]"}'),
        ('{"pwd": "it\'s \\"x", "n": 1}', '{"pwd": "[masked]", "n": 1}'),
        ('{"name": "DB_PASSWORD", "value": "letmein"}', '{"name": "DB_PASSWORD", "value": "[masked]"}'),
        ("<password>hunter22</password>", "<password>[masked]</password>"),
        ("mysql --password hunter22 db", "mysql --password [masked] db"),
        ("curl -u app:hunter2 host", "curl -u app:[masked] host"),
        ("Cookie: a=b; session=abc", "Cookie: [masked]"),
        ("postgres://app:p@ss@db/x?sig=" + "a1" * 9, "postgres://app:[masked]@db/x?sig=[masked]"),
        ("card 4242424242424242, 3782-822463-10005", "card [masked], [masked]"),
    ],
)
def test_keys_tokens_and_cards_are_masked(text, masked):
    assert masker(Settings())(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "a risk-adjusted-performance-measure",
        "tracking 4242424242424241",
        "at 1798872422000 ms",
        '{"max_tokens": 100000}',
        '{"password": "", "token": null, "name": "Ann"}',
        "PWD=/home/app",
        "the secret: practice every day",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masker(Settings())(text) == text


def test_users_can_add_patterns_and_a_function():
    mask = masker(Settings(mask_patterns=(r"EMP-\d+",), mask_function=str.upper))
    assert mask(f"ask EMP-12 for {KEY}") == "ASK [MASKED] FOR [MASKED]"
    with pytest.raises(SettingsError, match="mask_patterns"):
        masker(Settings(mask_patterns=("(",)))
