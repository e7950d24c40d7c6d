"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from otel_gate.gate import Gate
from otel_gate.settings import load_settings
from otel_gate.triage.rules import SWITCHABLE
from tests.judge.fakes import FakeApi

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
PROVIDER = "from opentelemetry.sdk.trace import TracerProvider\nprovider = TracerProvider()\n"


def blocks(language, pages=PAGES):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [pytest.param(code, id=page.name) for page in pages for code in pattern.findall(page.read_text())]


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(code, tmp_path):
    with FakeApi() as api:
        environment = os.environ | api.environment()
        done = subprocess.run(
            [sys.executable, "-c", PROVIDER + code], cwd=tmp_path, env=environment, capture_output=True
        )
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_settings_example_is_accepted(text, tmp_path):
    (tmp_path / "example.toml").write_text(text)
    assert Gate(load_settings(tmp_path / "example.toml"))


@pytest.mark.parametrize("commands", blocks("sh", [PROJECT / "docs" / "check.md"]))
def test_the_check_examples_pass(commands, tmp_path):
    shutil.copytree(PROJECT / "tests" / "data", tmp_path / "tests" / "data")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", re.sub(r"\[(.*?)\]\(.*?\)", r"\1", path.read_text()), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_operations_page_names_tests_that_exist():
    named = re.findall(r"`(\w+/\w+\.py)`", (PROJECT / "docs" / "operations.md").read_text())
    assert named
    assert [name for name in named if not (PROJECT / "tests" / name).exists()] == []


def test_every_rule_is_described():
    manual = (PROJECT / "docs" / "rules.md").read_text()
    assert [rule for rule in SWITCHABLE if f"`{rule}`" not in manual] == []
