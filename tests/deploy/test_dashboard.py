import json
import re

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from deploy.grafana.dashboard import FILE, render
from deploy.prometheus import rules
from otel_gate.metrics.ledger import COUNTERS

BOARD = json.loads(FILE.read_text())
PANELS = [panel for panel in BOARD["panels"] if panel["type"] != "row"]
QUERIES = " ".join(target["expr"] for panel in PANELS for target in panel["targets"])


def test_the_committed_dashboard_is_what_its_source_builds():
    assert json.loads(render()) == BOARD, "run: python -m deploy.grafana.dashboard"


def test_the_committed_rules_are_what_their_source_builds():
    assert yaml.safe_load(rules.render()) == yaml.safe_load(rules.FILE.read_text()), (
        "run: python -m deploy.prometheus.rules"
    )


def test_grafanas_schema_library_reads_it_back_without_losing_a_field():
    register_default_plugins()
    assert json.loads(JSONEncoder().encode(Dashboard.from_json(BOARD))) == BOARD


def test_the_first_row_shows_cost_share_against_the_budget_and_the_alternatives():
    top = [panel["title"] for panel in PANELS if panel["gridPos"]["y"] == 1]
    assert top == ["Cost share", "Budget", "Budget used", "Whole conversations", "Ungated share"]


def test_panels_tile_the_grid_with_no_gap_or_overlap():
    places = [panel["gridPos"] for panel in BOARD["panels"]]
    cells = [(p["y"] + down, p["x"] + across) for p in places for down in range(p["h"]) for across in range(p["w"])]
    assert sorted(cells) == [divmod(cell, 24) for cell in range(len(cells))]


def test_every_counter_is_shown_and_filtered_by_service_if_it_has_one():
    for counter, labels in COUNTERS.items():
        selectors = re.findall(rf"{counter.replace('.', '_')}_total(\{{.*?\}})?", QUERIES)
        assert {'service=~"$service"' in selector for selector in selectors} == {"service" in labels}, counter


def test_every_metric_and_alert_is_described():
    manual = (FILE.parents[2] / "docs/metrics.md").read_text()
    alerts = re.findall(r"alert: (\w+)", rules.render())
    assert [name for name in (*COUNTERS, *alerts) if f"`{name}`" not in manual] == []
