"""A sidecar with no judge tells a webhook of a problem while it runs."""

import json
import subprocess

from tests.integration import traffic
from tests.integration.programs import environment, eventually, free_port, gate
from tests.problems.hook import Hook


def test_a_sidecar_with_only_a_hook_announces_what_the_rules_find(tmp_path):
    port, queue = free_port(), tmp_path / "queue.db"

    def has_told():
        assert hook.bodies

    with Hook() as hook, gate(tmp_path, port, env={"OTEL_GATE_QUEUE": queue, "OTEL_GATE_NOTIFY_URL": hook.url}):
        env = environment(OTEL_SERVICE_NAME="shop", OTEL_EXPORTER_OTLP_ENDPOINT=f"http://127.0.0.1:{port}")
        subprocess.run(traffic.command("plain", 2, 100), env=env, check=True)
        eventually(has_told)
    command = ["otel-gate", "problems", "--queue", queue, "--format", "json"]
    listed = json.loads(subprocess.check_output(command, env=environment()))
    assert sorted(hook.headlines) == sorted(f"New problem in shop: {row['title']}" for row in listed)
