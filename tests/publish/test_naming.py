import sys

import pytest

from otel_gate.model.errors import SettingsError
from otel_gate.publish import open_tools


def test_an_unknown_tool_is_refused():
    with pytest.raises(SettingsError, match="did you mean phoenix"):
        open_tools(["pheonix"])


def test_a_missing_client_names_its_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "otel_gate.publish.mlflow", raising=False)
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(SettingsError, match=r"otel-gate\[mlflow\]"):
        open_tools(["MLflow"])


@pytest.mark.parametrize(
    ("tool", "variable", "value"),
    [
        ("phoenix", "PHOENIX_COLLECTOR_ENDPOINT", "127.0.0.1:6006"),
        ("mlflow", "MLFLOW_TRACKING_URI", ""),
        ("mlflow", "MLFLOW_TRACKING_URI", "127.0.0.1:5000"),
    ],
)
def test_an_address_that_is_no_url_is_refused(monkeypatch, tool, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SettingsError, match=variable):
        open_tools([tool])
