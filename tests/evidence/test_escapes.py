import json

import pytest

from otel_gate.evidence.messages import Messages
from otel_gate.settings import Settings

SAID = {"text": '您好 é 😀 "so"\n\\u00e9'}
ESCAPED, PLAIN = json.dumps(SAID), json.dumps(SAID, ensure_ascii=False)


def stored(text, role="result"):
    return Messages(Settings(), str).message(role, text).text


@pytest.mark.parametrize("role", ["result", "user", "assistant", "instructions"])
@pytest.mark.parametrize("form", ["Found: %s", "%s\n%s", "[%s, {"])
def test_escapes_are_decoded_in_json_that_is_not_the_whole_text(form, role):
    assert stored(form.replace("%s", ESCAPED), role) == form.replace("%s", PLAIN)


@pytest.mark.parametrize("copies", [3_000, 40_000])
def test_escapes_are_decoded_at_both_ends_of_long_json(copies):
    text = stored(json.dumps([SAID] * copies))
    assert text.startswith(f"[{PLAIN}") and text.endswith(f"{PLAIN}]") and "u60a8" not in text


def test_escapes_are_decoded_in_json_inside_json():
    assert json.loads(stored(json.dumps({"body": ESCAPED}))) == {"body": PLAIN}


@pytest.mark.parametrize(
    ("role", "text"),
    [
        ("result", r"C:\users\ufeed has no JSON"),
        ("result", r'Got {"a": "\u0022\u005c\u0000\ud83d"}'),
        ("assistant", r'Write `{"a": "\u00e9"}`.'),
    ],
)
def test_other_escapes_are_kept(role, text):
    assert stored(text, role) == text
