"""`spangate run` around real frameworks with a scripted model."""

import shlex

import pytest

from tests.frameworks.test_live import AGENTS, PYTHON, assert_the_scenario
from tests.support.pipeline import cli

pytestmark = pytest.mark.external


@pytest.mark.parametrize("script", ["with_pydantic_ai.py", "with_langgraph.py"])
def test_one_command_gives_the_run_its_patterns_and_a_next_command_that_works(store, monkeypatch, script):
    if not PYTHON.exists():
        pytest.skip("run `make frameworks` first")
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("DO_NOT_TRACK", "1")
    said = cli("run", "--store", store.path, "--release", "v7", "--", PYTHON, AGENTS / script).stderr
    assert_the_scenario(store)
    assert "making 1 run" in said
    assert "BLIND RETRY get_policy" in said
    assert "Fix:" not in said
    show, draft, _ = (shlex.split(line, comments=True)[1:] for line in said.partition("\nNext\n")[2].splitlines())
    assert "policy service timed out" in cli(*show).stdout
    assert "Wrote contract.yaml" in cli(*draft).stderr
