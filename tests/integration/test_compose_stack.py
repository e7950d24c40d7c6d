"""The Compose stack. With no Docker engine, its services run as processes, each address moved to loopback."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.integration.dashboard import NO_DATA, Dashboard
from tests.integration.postgres_server import PASSWORD
from tests.integration.programs import ROOT, collector, environment, eventually, free_port, prometheus, running
from tests.processor.service import jobs_in

CONFIG = ["docker-compose", "-f", ROOT / "deploy/compose/compose.yaml", "config", "--format", "json"]


@pytest.fixture(scope="module")
def services():
    return json.loads(subprocess.check_output(CONFIG, env=environment(POSTGRES_PASSWORD=PASSWORD)))["services"]


def mounts(service):
    return {volume["target"]: volume["source"] for volume in service.get("volumes", []) if volume["type"] == "bind"}


def test_ports_are_published_on_loopback_only(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_there_is_no_default_password():
    done = subprocess.run(CONFIG, env=environment(POSTGRES_PASSWORD=""), capture_output=True, text=True)
    assert done.returncode != 0 and "POSTGRES_PASSWORD" in done.stderr


def test_the_gate_waits_for_a_healthy_postgres_that_has_a_volume(services, postgres):
    check = services["postgres"]["healthcheck"]["test"][1:]
    assert services["gate"]["depends_on"]["postgres"]["condition"] == "service_healthy"
    assert [(each["type"], each["target"]) for each in services["postgres"]["volumes"]] == [
        ("volume", "/var/lib/postgresql/data")
    ]
    assert postgres.probe(check) == 0
    postgres.kill()
    assert postgres.probe(check) != 0


def test_grafana_is_provisioned_with_the_stacks_prometheus_and_the_dashboard(services):
    files = {
        Path(target): yaml.safe_load(Path(source).read_text()) for target, source in mounts(services["grafana"]).items()
    }
    in_folder = {str(path.parent): content for path, content in files.items()}
    [source] = in_folder["/etc/grafana/provisioning/datasources"]["datasources"]
    [provider] = in_folder["/etc/grafana/provisioning/dashboards"]["providers"]
    home = Path(services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert in_folder[provider["options"]["path"]]["uid"] == files[home]["uid"] == "otel-gate"


def test_the_stack_shows_live_data_with_no_key_and_no_judge(services, postgres, tmp_path):
    given = services["postgres"]["environment"]
    assert (given["POSTGRES_USER"], given["POSTGRES_PASSWORD"]) == ("gate", PASSWORD)
    postgres.execute(f"CREATE DATABASE {given['POSTGRES_DB']}")
    ports = {f"collector:{port}": free_port() for port in (4317, 4318, 4319, 8889)}
    ports |= {f"gate:{port}": free_port() for port in (4317, 4318)} | {"postgres:5432": postgres.port}

    def local(name, text):
        """`text`, from the service `name`, with this machine's ports and paths."""
        text = re.sub(r"\b(0\.0\.0\.0|127\.0\.0\.1):", f"{name}:", text)
        text = re.sub(r"\b[a-z]+:\d{4}\b", lambda address: f"127.0.0.1:{ports[address[0]]}", text)
        for target, source in mounts(services[name]).items():
            text = text.replace(target, source)
        return text

    def words(name, values):
        return [local(name, word) for word in values]

    def env(name):
        return {key: local(name, value) for key, value in services[name]["environment"].items() if value is not None}

    configs = words("collector", services["collector"]["command"][1::2])
    scrapes = Path(mounts(services["prometheus"])["/etc/prometheus/prometheus.yml"]).read_text()
    serve = ["otel-gate", *words("gate", services["gate"]["command"])]
    with ExitStack() as stack:
        stack.enter_context(collector(tmp_path, *configs, ports=[ports["collector:4318"]], env=env("collector")))
        stack.enter_context(running(tmp_path, serve, ports=[ports["gate:4318"]], env=env("gate")))
        stack.enter_context(running(tmp_path, words("agent", services["agent"]["entrypoint"]), env=env("agent")))
        server = stack.enter_context(prometheus(tmp_path, yaml.safe_load(local("prometheus", scrapes))))
        dashboard = Dashboard(server, service="support-agent")

        def shows_live_data():
            assert 0 < dashboard.number("Cost share") < dashboard.number("Ungated share")
            assert 0 < dashboard.number("Whole conversations") < dashboard.number("Ungated share")
            assert set(dashboard.series("Verdict mix")) == {"OK", "BAD", "UNCERTAIN"}
            assert dashboard.series("Waiting jobs")["Deepest queue"] > 0
            assert [target["health"] for target in server.api("targets")["activeTargets"]] == ["up", "up"]

        eventually(shows_live_data, also=NO_DATA)
        assert dashboard.series("Unpriced calls") == dashboard.series("Actual spend") == {}
        assert server.api("rules")["groups"][0]["name"] == "otel-gate"
        subprocess.run(words("gate", services["gate"]["healthcheck"]["test"][1:]), check=True)
        assert jobs_in(postgres.url(given["POSTGRES_DB"]))
