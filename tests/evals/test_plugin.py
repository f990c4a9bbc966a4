import subprocess
import sys
from pathlib import Path

from tests.support.evals import write

USERS_TESTS = """
import till

def test_good(spangate_eval):
    assert spangate_eval("till.scenarios.yaml", till.agent, tasks="pays", trials=2)["runs"] == 2

def test_breaks_a_rule(spangate_eval):
    spangate_eval("till.scenarios.yaml", "till:agent", tasks=["looks-wipes-pays"])

def test_leaves_a_wrong_state(spangate_eval):
    spangate_eval("till.scenarios.yaml", till.agent, tasks=["pays", "pays-pays"])

def test_is_misused(spangate_eval):
    spangate_eval("till.scenarios.yaml", lambda trial: "Paid.")
"""


def run_pytest(source):
    Path("test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "test_mine.py"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False).stdout


def test_a_failure_shows_the_first_divergence():
    # One bad run fails a test, although these gates would let it by.
    gates = [{"metric": "pass_rate", "min": 0.1}, {"metric": "pass_rate", "min": 1, "id": "b", "where": "cohort = 'b'"}]
    write("pays", "looks wipes pays", "pays pays", contract={"gates": gates})
    output = run_pytest(USERS_TESTS)
    assert "3 failed, 1 passed" in output, output
    assert "First divergence at step 2" in output
    assert "no-wipes: wipe is a forbidden tool" in output
    assert "1 of 2 runs did not pass: pays-pays." in output
    assert "goal_state failed, effect duplicate" in output
    assert "must be a function at the top of a module" in output


def test_a_project_that_does_not_use_it_loads_no_dependency():
    source = """
import sys

def test_modules(request):
    assert request.config.pluginmanager.has_plugin("spangate.evals.pytest_plugin")
    heavy = {"duckdb", "polars", "pyarrow", "pydantic", "httpx", "opentelemetry", "rich", "grpc", "deltalake"}
    assert not heavy & sys.modules.keys()
"""
    assert "1 passed" in (output := run_pytest(source)), output
