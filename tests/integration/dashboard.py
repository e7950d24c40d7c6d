"""Runs the dashboard's queries against Prometheus, filling in the variables as Grafana does."""

import json
import re
import time

from tests.integration.programs import ROOT

BOARD = json.loads((ROOT / "deploy/grafana/otel-gate.json").read_text())
PANELS = {panel["title"]: panel for panel in BOARD["panels"] if panel["type"] != "row"}
NO_DATA = (KeyError, ValueError)  # from reading a series that has yet to be scraped


class Dashboard:
    def __init__(self, prometheus, *, service=".*", since=None):
        self.prometheus, self.service = prometheus, service
        self.since = since or time.time() - 3600

    def points(self, target):
        """Each series of one query, as (labels, its values in time order)."""
        now = round(time.time(), 3)
        variables = {"$service": self.service, "$__range": f"{int((now - self.since) * 1000)}ms", "$__interval": "1m"}
        query = re.sub(r"\$[a-z_]+", lambda name: variables[name[0]], target["expr"])
        if target["instant"]:
            return [(row["metric"], [float(row["value"][1])]) for row in self.prometheus.query(query, time=now)]
        # Half a second later, so that rounding cannot drop the last step.
        rows = self.prometheus.api("query_range", query=query, start=now - 3600, end=now + 0.5, step=60)["result"]
        return [(row["metric"], [float(value) for _, value in row["values"]]) for row in rows]

    def series(self, title):
        """A panel's values by legend: stacked bars added up, and otherwise the latest."""
        panel = PANELS[title]
        stacked = "stacking" in panel["fieldConfig"]["defaults"].get("custom", {})
        shown = {}
        for target in panel["targets"]:
            for labels, values in self.points(target):
                legend = target["legendFormat"].replace("{{", "{").replace("}}", "}").format(**labels)
                key = (*(labels[name] for name in sorted(labels)), legend) if panel["type"] == "table" else legend
                shown[key] = sum(values) if stacked else values[-1]
        return shown

    def number(self, title):
        shown = self.series(title)
        assert title in shown, f"{title} has no data"
        return shown[title]
