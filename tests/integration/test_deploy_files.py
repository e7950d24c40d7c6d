"""The files in deploy/, checked by the programs that read them."""

import shlex
import shutil
import subprocess
from urllib.request import urlopen

import kubernetes_validate
import pytest
import yaml

from tests.integration.backend import backend
from tests.integration.programs import ROOT, environment, free_port, running

DEPLOY = ROOT / "deploy"


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def manifests():
    return {item["kind"]: item for item in yaml.safe_load_all(output("kustomize", "build", DEPLOY / "kubernetes"))}


@pytest.fixture(scope="module")
def sidecar(manifests):
    return manifests["StatefulSet"]["spec"]["template"]["spec"]["initContainers"][0]


def test_the_recording_rules_and_alerts_pass_their_promtool_tests():
    assert "SUCCESS" in output("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yaml")


def test_the_manifests_fit_the_kubernetes_schema(manifests):
    assert set(manifests) == {"ConfigMap", "Service", "StatefulSet"}
    for manifest in manifests.values():
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_pods_sidecar_starts_with_its_settings_and_its_probes_tell_when_it_is_gone(manifests, sidecar, tmp_path):
    ports = {"127.0.0.1:4317": free_port(), "127.0.0.1:4318": free_port()}

    def local(text):
        for address, port in ports.items():
            text = text.replace(address, f"127.0.0.1:{port}")
        return text

    def probes():
        commands = (sidecar[probe]["exec"]["command"] for probe in ("startupProbe", "livenessProbe"))
        return [subprocess.run(list(map(local, command)), capture_output=True).returncode for command in commands]

    with backend() as next_hop:
        ports["otel-collector:4318"] = next_hop.server_port
        env = {name: local(value) for name, value in manifests["ConfigMap"]["data"].items()}
        with running(tmp_path, ["otel-gate", *map(local, sidecar["args"])], ports=[ports["127.0.0.1:4318"]], env=env):
            assert probes() == [0, 0]
    assert probes() == [1, 1]


def stages():
    """Each stage of the Dockerfile, as (instruction, argument) pairs."""
    lines = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    found = []
    for instruction, argument in (line.split(" ", 1) for line in lines if line and not line.startswith("#")):
        if instruction == "FROM":
            found.append([])
        found[-1].append((instruction, argument))
    return found


def test_the_image_runs_as_the_pods_user_and_keeps_its_queue_on_the_pods_claim(manifests, sidecar):
    image, spec = dict(stages()[-1]), manifests["StatefulSet"]["spec"]
    assert int(image["USER"]) == spec["template"]["spec"]["securityContext"]["fsGroup"] != 0
    assert f"OTEL_GATE_QUEUE={image['VOLUME']}/" in image["ENV"]
    assert {"name": spec["volumeClaimTemplates"][0]["metadata"]["name"], "mountPath": image["VOLUME"]} in sidecar[
        "volumeMounts"
    ]


def test_the_dockerfiles_install_steps_give_a_gate_that_serves(tmp_path):
    """There is no Docker engine to run: the steps run in an empty folder, with the image's paths moved under it."""
    build, image = stages()[0], dict(stages()[-1])
    source, grpc, http = tmp_path / "src", free_port(), free_port()
    source.mkdir()

    def moved(text):
        text = text.replace("/opt/", f"{tmp_path}/opt/").replace("/var/lib/otel-gate", str(tmp_path))
        return text.replace("0.0.0.0:4317", f"127.0.0.1:{grpc}").replace("0.0.0.0:4318", f"127.0.0.1:{http}")

    for instruction, argument in build:
        if instruction == "COPY":
            *names, target = argument.split()
            for name in names:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / target)
        elif instruction == "RUN":
            output("sh", "-c", moved(argument), cwd=source, env=environment())
    shutil.rmtree(source)

    env = dict(item.replace(":$PATH", "").split("=", 1) for item in shlex.split(moved(image["ENV"])))
    with running(
        tmp_path, yaml.safe_load(image["ENTRYPOINT"]) + yaml.safe_load(image["CMD"]), ports=[grpc, http], env=env
    ):
        assert urlopen(f"http://127.0.0.1:{http}/healthz").status == 200
    assert (tmp_path / "queue.db").exists()
    output(f"{env['PATH']}/python", "-c", "import anthropic, openai, redis, typesafe_sdk", cwd=tmp_path)
