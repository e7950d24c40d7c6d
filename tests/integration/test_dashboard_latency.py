"""Prometheus 3 both scrapes a gate and takes its OTLP, and so holds each whole-numbered bucket under two names."""

import subprocess

from pytest import approx

from tests.integration import traffic
from tests.integration.dashboard import NO_DATA, Dashboard
from tests.integration.pipeline import url
from tests.integration.programs import environment, eventually, free_port, gate, prometheus, scraping

BUCKETS = "gate_judge_duration_seconds_bucket"


def test_the_latency_panel_counts_each_call_once(api, tmp_path):
    port, runs = free_port(), 4
    with prometheus(tmp_path, scraping(port)) as server:
        settings = {"QUEUE": tmp_path / "queue.db", "JUDGE": "jev:house", "JUDGE_PRICE": 0, "QUIET_SECONDS": 0}
        env = {f"OTEL_GATE_{name}": value for name, value in settings.items()} | api.environment()
        env |= {"OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": f"{server.url}/api/v1/otlp/v1/metrics"}
        with gate(tmp_path, port, env=env | {"OTEL_METRIC_EXPORT_INTERVAL": 500}):
            sender = environment(OTEL_SERVICE_NAME="shop", OTEL_EXPORTER_OTLP_ENDPOINT=url(port))
            subprocess.run(traffic.command("plain", runs, 1000), env=sender, check=True)

            def value_of(query):
                return [float(row["value"][1]) for row in server.query(query)]

            def shows_the_true_latency():
                assert value_of(f'{BUCKETS}{{le="120"}}') == value_of(f'{BUCKETS}{{le="120.0"}}') == [runs]
                [true] = value_of(f'histogram_quantile(0.95, {BUCKETS}{{job="test"}})')
                assert value_of(f"histogram_quantile(0.95, max by (le) ({BUCKETS}))") != approx([true])
                assert Dashboard(server).series("Judge latency")["95th percentile"] == approx(true)

            eventually(shows_the_true_latency, also=NO_DATA)
