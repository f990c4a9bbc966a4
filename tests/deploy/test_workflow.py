import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support.canaries import traffic, write_contract
from tests.support.deployment import DEPLOY, documents, free_port, program, run

pytestmark = pytest.mark.external
WORKFLOW = DEPLOY / "ci/gate.yml"
EVALS = """#!/bin/sh
curl --silent --fail -H 'content-type: application/x-protobuf' --data-binary @spans.pb \\
    "$OTEL_EXPORTER_OTLP_ENDPOINT/v1/traces"
"""


def test_actionlint_accepts_each():
    done = run("actionlint", "-shellcheck", program("shellcheck"), *WORKFLOW.parent.iterdir())
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(("runs", "passed", "code"), [(60, True, 0), (60, False, 1), (3, True, 3)])
def test_its_steps_pass_only_a_proven_release_and_write_both_reports(tmp_path, runs, passed, code):
    traces, request = traffic("v2", runs)
    (tmp_path / "spans.pb").write_bytes(request.SerializeToString())
    outcomes = [{"run_id": trace.run_id, "check": "goal_state", "passed": passed} for trace in traces]
    (tmp_path / "outcomes.jsonl").write_text("\n".join(map(json.dumps, outcomes)))
    (tmp_path / "run-evals").write_text(EVALS)
    (tmp_path / "run-evals").chmod(0o755)
    rules = write_contract(tmp_path / "rules.yaml", gates=[{"id": "done", "metric": "verified_completion", "min": 0.9}])
    environment = os.environ | {"RULES": str(rules), "RELEASE": "v2", "GITHUB_STEP_SUMMARY": "summary.md"}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    (workflow,) = documents(WORKFLOW.read_text().replace("4317", "0").replace("4318", str(free_port())))
    scripts = {step.get("name"): step.get("run") for step in workflow["jobs"]["gate"]["steps"]}

    steps = ("Run the agent", "Gate", "Summary")
    done = [run("bash", "-eo", "pipefail", "-c", scripts[name], env=environment) for name in steps]
    assert [each.returncode for each in done] == [0, code, 0], [each.stderr for each in done]
    assert "done" in [case.get("name") for case in ElementTree.parse(tmp_path / "gate.xml").iter("testcase")]
    assert "done" in (tmp_path / "summary.md").read_text()
