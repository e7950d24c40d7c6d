import json
from pathlib import Path

import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans

from tests.check.command import check
from tests.processor.service import Service
from tests.sidecar.harness import next_hop, sidecar, tags
from tests.spans import assistant, call, chat, tool, user

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

GUESSES = "Guesses <b>addresses</b>"
SETTINGS = rf"""
[[patterns]]
title = "{GUESSES}"
call = '@example\.com'
not_after = '^user: .*@example\.com'

[[patterns]]
title = "Apologises"
says = '(?i)\bsorry\b'
"""
SEND = call("send_email", to="ann@example.com")
SENT = tool("send_email", SEND["arguments"], {"ok": True})
GUESSED, TOLD = [chat(SEND), SENT], [chat(SEND, history=[user("Write to ann@example.com.")]), SENT]
UNSURE = [
    [chat(SEND, history=[assistant("To whom?"), user("Ann.")])],
    [chat(SEND) | {"gen_ai.conversation.compacted": True}],
    [chat("To whom?") | {"session.id": "s"}],
    [chat(SEND) | {"session.id": "s"}],
    [SENT],
]


def played(*runs):
    Path("otel-gate.toml").write_text(SETTINGS)
    with Service(queue=None) as service:
        for run in runs:
            service.play(*run)
    request = encode_spans(service.spans)
    for span in request.resource_spans[0].scope_spans[0].spans:
        kept = [pair for pair in span.attributes if not pair.key.startswith("gate.")]
        del span.attributes[:]
        span.attributes.extend(kept)
    Path("spans.pb").write_bytes(request.SerializeToString())
    return service


def test_a_match_fails_the_check_and_is_shown_by_title():
    played(GUESSED, TOLD, *UNSURE)
    done = check("spans.pb", "--judge-price", "0", "--max-bad", "0", "--html", "report.html")
    assert done.returncode == 1
    assert f"    BAD  Alarms  Pattern\n      1       4  {GUESSES}\n      0       0  Apologises\n" in done.stdout
    page = Path("report.html").read_text()
    assert 'Guesses &lt;b&gt;addresses&lt;/b&gt;</td><td class="number">1</td><td class="number">4<' in page
    assert GUESSES not in page
    report = json.loads(check("spans.pb", "spans.pb", "--judge-price", "0", "--format", "json").stdout)
    assert report["patterns"] == {GUESSES: {"bad": 1, "alarms": 4}, "Apologises": {"bad": 0, "alarms": 0}}


def test_alarms_do_not_fail_it():
    played(TOLD, *UNSURE)
    assert check("spans.pb", "--judge-price", "0", "--max-bad", "0").returncode == 0


def test_a_bad_pattern_is_bad_input():
    played(TOLD)
    Path("otel-gate.toml").write_text(SETTINGS.replace("sorry", "(sorry"))
    done = check("spans.pb")
    assert done.returncode == 2
    assert "pattern 2 ('Apologises'): says is not an RE2 expression" in done.stderr


def test_the_processor_the_sidecar_and_check_agree():
    def matches(steps):
        return {span_id: (verdict, reason) for span_id, verdict, rule, reason in steps if rule == "pattern"}

    keys = ("gate.verdict", "gate.rule", "gate.reason")
    spans = played(GUESSED, TOLD, *UNSURE, [chat("Sorry.")]).spans
    in_process = matches((f"{span.context.span_id:016x}", *map(span.attributes.get, keys)) for span in spans)
    assert sorted(verdict for verdict, _ in in_process.values()) == ["BAD"] * 2 + ["UNCERTAIN"] * 4

    check("spans.pb", "--judge-price", "0", "--verdicts", "verdicts.jsonl")
    lines = map(json.loads, Path("verdicts.jsonl").read_text().splitlines())
    assert matches((each["span_id"], each["verdict"], each["rule"], each["reason"]) for each in lines) == in_process

    with next_hop() as hop, sidecar(Path.cwd(), "--forward", hop.urls["http"]) as gate:
        assert gate.post(Path("spans.pb").read_bytes()).status == 200
    assert matches((span.span_id.hex(), *map(tags(span).get, keys)) for span in hop.spans) == in_process
