"""Masking's misses, false hits and speed.

    python -m tests.bench.masking [FILE...]     # also lists what is masked in these trace files

Each form in masking_forms.txt is filled 20 times, and masked both as it is and inside JSON. It counts as wrong if any
of those 40 is.
"""

import base64
import json
import random
import re
import string
import sys
import time
import uuid
from pathlib import Path

from otel_gate.evidence.masking import masker
from otel_gate.evidence.masking.search import find_secrets
from otel_gate.settings import Settings
from tests.bench.sidecar import read_lines

FILLINGS = 20
MESSAGE = 64_000  # characters
mask, chance = masker(Settings()), random.Random(1)


def some(alphabet, length):
    return "".join(chance.choices(alphabet, k=length))


def card():
    start = "4" + some(string.digits, 14)
    doubled = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(start))
    return f"{start}{-doubled % 10}"


def iban():
    account = some(string.digits, 18)
    return f"DE{98 - int(account + '131400') % 97:02}{account}"


MADE_UP = {
    "password": lambda: some(string.ascii_letters, 5) + some("!#%*@_-", 1) + some(string.digits, 2) + some("aeKQ", 2),
    "word": lambda: chance.choice(["marmalade", "bluewhale", "Tangerine", "opensesame", "winter1987"]),
    "hex": lambda: chance.randbytes(16).hex(),
    "base64": lambda: base64.b64encode(chance.randbytes(32)).decode(),
    "pin": lambda: some(string.digits, 4),
    "uuid": lambda: str(uuid.UUID(bytes=chance.randbytes(16))),
    "digits": lambda: some("123456789", chance.choice([13, 16])),
    "card": card,
    "iban": iban,
}


def is_right(form):
    values = {kind: make() for kind, make in MADE_UP.items()}
    text = re.sub(r"[«\u2039](\w+).", lambda match: values[match[1]], form.replace("\\n", "\n"))
    results = mask(text), json.loads(mask(json.dumps({"text": text}, ensure_ascii=False)))["text"]
    if secret := re.search(r"«(\w+)", form):
        value = values[secret[1]]
        return not any(value[:4] in result or value[-4:] in result for result in results)
    return results == (text, text)


def report_forms():
    lines = Path(__file__).with_name("masking_forms.txt").read_text(encoding="utf-8").splitlines()
    forms = [line for line in lines if not line.startswith("# ")]
    for has_secret, fault in ((True, "missed"), (False, "masked by mistake")):
        tried = [form for form in forms if ("«" in form) == has_secret]
        wrong = [form for form in tried if not all(is_right(form) for _ in range(FILLINGS))]
        print(f"{len(wrong)} of {len(tried)} forms {fault}", *wrong, sep="\n    ")


def report_speed(name, texts):
    started = time.process_time()
    for text in texts:
        mask(text)
    size = sum(map(len, texts)) / 1e6
    print(f"{name}: {size:.1f} MB at {1000 * (time.process_time() - started) / size:.0f} ms of CPU a MB")


def distinct_texts(file):
    """Each message and other string attribute once, although every span repeats its history."""
    texts = set()

    def collect(value):
        text = value.get("stringValue", "")
        is_list = text.startswith('[{"role"')
        texts.update([json.dumps(each, ensure_ascii=False) for each in json.loads(text)] if is_list else [text])

    for line in read_lines(file):
        json.loads(line, object_hook=collect)
    return sorted(texts)


def main():
    report_forms()
    source = "".join(file.read_text(errors="replace") for file in sorted(Path(json.__file__).parents[1].glob("*.py")))
    report_speed("Python's library", [source[at : at + MESSAGE] for at in range(0, len(source), MESSAGE)])
    for file in map(Path, sys.argv[1:]):
        texts = distinct_texts(file)
        report_speed(file, texts)
        found = {text[a:b]: text[max(0, a - 40) : b][:100] for text in texts for a, b in find_secrets(text)}
        print(f"  {len(found)} distinct values masked", *map(repr, found.values()), sep="\n    ")


if __name__ == "__main__":
    main()
