"""spangate-client as a user installs it, at work outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import uv

from spangate.server import child
from tests.conftest import ROOT
from tests.support import light_client
from tests.support.deployment import DEPLOY, documents

pytestmark = pytest.mark.external

TOKENS = {role: f"the-{role.lower()}-token-of-a-test" for role in ("SEND", "REPORT", "READ")}
AGENT = """#!/usr/bin/env python
import json, os
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from spangate import instrument

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

@instrument.tool
def lookup(order):
    return "found"

with open("outcomes.jsonl", "w") as outcomes:
    for order in range(40):
        with instrument.run() as run:
            lookup(order)
        print(json.dumps({"run_id": run.id, "check": "goal_state", "passed": True}), file=outcomes)
provider.shutdown()
"""
VERIFIER = """
import sys
from spangate import instrument
from spangate.evals import Trial

for run_id in sys.stdin.read().split()[1:]:
    trial = Trial({"request": "Refund me", "run_id": run_id, "user_id": None, "seed": 0, "tools": [], "tools_url": ""})
    instrument.report_outcome("goal_state", False, run_id=trial.run_id)
"""


def run(*command, expect=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, check=False, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def install(*sources):
    """Into ./venv. Returns its folder of programs."""
    if not Path("venv").exists():
        run(uv.find_uv_bin(), "venv", "--python", sys.executable, "venv")
    run(uv.find_uv_bin(), "pip", "install", "--python", "venv", *sources)
    return Path("venv/bin").absolute()


@pytest.fixture(autouse=True)
def away_from_the_checkout(monkeypatch):
    for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so a file that either lacks is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(uv.find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, ROOT / "client")
    (built,) = folder.glob("*.whl")
    return built


def test_the_wheel_is_small_and_runs_the_example_workflow(wheel, monkeypatch):
    programs = install("--compile-bytecode", "--constraints", ROOT / "constraints.txt", wheel)
    assert sum(file.lstat().st_blocks * 512 for file in Path("venv").rglob("*")) < 60e6
    for role, token in TOKENS.items():
        monkeypatch.setenv(f"SPANGATE_ACCESS_{role}_TOKEN", token)
    Path("run-evals").write_text(AGENT)
    Path("run-evals").chmod(0o755)
    text = (DEPLOY / "ci/gate-client.yml").read_text()
    (workflow,) = documents(re.sub(r"\$\{\{ secrets.SPANGATE_(\w+)_TOKEN }}", lambda found: TOKENS[found[1]], text))
    steps = {step.get("name"): step for step in workflow["jobs"]["gate"]["steps"]}
    with child.running("store") as server:
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
        environment |= {"RULES": str(light_client.write_rules()), "RELEASE": "v2", "SPANGATE_SERVER": server.http}
        environment["GITHUB_STEP_SUMMARY"] = "summary.md"

        def step(name, expect=0):
            run("bash", "-ec", steps[name]["run"], expect=expect, env=environment | steps[name].get("env", {}))

        for name in ("Run the agent", "Report the outcomes", "Gate", "Summary"):
            step(name)
        assert "done" in Path("summary.md").read_text()

        query = ("spangate", "sql", "SELECT run_id FROM runs LIMIT 10", "--format", "csv")
        ids = run(*query, env=environment | {"SPANGATE_TOKEN": TOKENS["READ"]}).stdout
        run("python", "-c", VERIFIER, input=ids, env=environment | {"SPANGATE_TOKEN": TOKENS["REPORT"]})
        step("Gate", expect=1)


def test_it_installs_from_a_git_url_and_the_whole_product_takes_over(wheel):
    # This is the last commit, without what has been edited since.
    spangate = install(f"spangate-client @ git+{ROOT.as_uri()}#subdirectory=client") / "spangate"
    assert run(spangate, "--version").stdout.startswith("spangate-client ")
    assert "--release" in run(spangate, "gate", "--help").stdout
    assert "pip uninstall spangate-client" in run(spangate, "rules", "schema", expect=2).stderr

    install("--constraints", ROOT / "constraints.txt", f"spangate @ git+{ROOT.as_uri()}")
    assert run(spangate, "--version").stdout.startswith("spangate ")
    assert "applies_to" in run(spangate, "rules", "schema").stdout
    install("--reinstall-package", "spangate-client", wheel)
    assert run(spangate, "--version").stdout.startswith("spangate ")
