from pathlib import Path

import pytest

from otel_gate.model.errors import SettingsError
from otel_gate.settings import Settings, load_settings
from tests.spans import gate, last, tool

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")


def test_keywords_beat_variables_which_beat_the_file(monkeypatch):
    Path("otel-gate.toml").write_text("budget = 0.1\njudge_price = 1\nconcurrency = 2")
    monkeypatch.setenv("OTEL_GATE_JUDGE_PRICE", "2")
    monkeypatch.setenv("OTEL_GATE_CONCURRENCY", "3")
    settings = load_settings(concurrency=4)
    assert (settings.budget, settings.judge_price, settings.concurrency) == (0.1, 2, 4)


def test_variables_are_read_as_people_type_them(monkeypatch):
    for name, text in {"BUDGET": ".1", "QUEUE": "off", "JUDGE": "None"}.items():
        monkeypatch.setenv(f"OTEL_GATE_{name}", text)
    assert load_settings() == Settings(budget=0.1, queue=None)


def test_a_file_saved_on_windows_reads_the_same():
    Path("otel-gate.toml").write_bytes(b"\xef\xbb\xbf[tools.weather]\r\nread_only = true\r\n")
    assert load_settings().tools["weather"].read_only


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("buget = 0.1", "buget: unknown setting; did you mean budget"),
        ("budget = -1", "budget"),
        ("budget = nan", "budget"),
        ("audit_rate = 5", "audit_rate"),
        ("[tools.weather]\nreadonly = true", "tools.weather.*readonly"),
        ("[tools.weather]\nresult_schema = {type = 'thing'}", "tools.weather.result_schema"),
        ("rules_off = ['duplicate']", "did you mean duplicate_call"),
        ("rules = ['nowhere:rule']", "rules: cannot load"),
        ("queue = 'host=db password=hunter2'", "queue must be"),
        ("queue = 'mysql://app:hunter2@db'", "queue must be"),
        ("queue = 'localhost:6379'", "queue must be"),
        ("budget = '25%'", "budget.*such as 0.25"),
        ("budget = ", "otel-gate.toml"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(text, named):
    Path("otel-gate.toml").write_text(text)
    with pytest.raises(SettingsError, match=named) as refusal:
        gate()
    assert "hunter2" not in str(refusal.value)


def test_a_misspelt_variable_is_refused_but_those_that_kubernetes_adds_are_not(monkeypatch):
    for name in ("SERVICE_HOST", "PORT", "PORT_4317_TCP_ADDR", "SERVICE_PORT_HTTP"):
        monkeypatch.setenv(f"OTEL_GATE_{name}", "x")
    assert load_settings() == Settings()
    monkeypatch.setenv("OTEL_GATE_BUGET", "1")
    with pytest.raises(SettingsError, match="OTEL_GATE_BUGET"):
        load_settings()


@pytest.mark.parametrize("reference", ["house_rules.py:never", "house_rules:never"])
def test_a_rule_is_loaded_from_a_file_or_a_module_in_the_working_folder(reference, monkeypatch):
    Path("house_rules.py").write_text("def never(step):\n    return 'BAD'\n")
    monkeypatch.setenv("OTEL_GATE_RULES", reference)
    assert last(tool("get_parcel", {}, "3 kg")) == "BAD never"


def test_the_manual_lists_every_setting():
    manual = (Path(__file__).parents[1] / "docs" / "settings.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in manual] == []
