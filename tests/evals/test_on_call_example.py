"""examples/on_call_agent, with the real framework in its own environment, and the real MCP server."""

import pytest

from tests.conftest import ROOT
from tests.support.evals import against, endings
from tests.support.pipeline import cli, cli_json, query

pytestmark = pytest.mark.external

FRAMEWORKS = ROOT / ".venv-frameworks/bin/python"


@pytest.fixture
def evaluate(monkeypatch, store):
    if not FRAMEWORKS.exists():
        pytest.skip("run `make frameworks` first")
    monkeypatch.chdir(ROOT / "examples/on_call_agent")
    monkeypatch.delenv("MODEL", raising=False)
    monkeypatch.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")

    def run(version, *options, expect):
        agent = ("--agent", f"on_call:{version}", "--python", FRAMEWORKS, "--release", version, "--jobs", 1)
        scenarios = ROOT / "rules/on-call.scenarios.yaml"
        report = cli_json("eval", "run", scenarios, *agent, "--store", store.path, *options, expect=expect)
        assert set(endings(report).values()) == {"finished"}
        return report

    return run


def test_the_sound_agent_passes_with_every_rule_at_work(evaluate, store):
    report = evaluate("sound", "--strict", expect=0)
    assert (report["runs"], report["evaluation"]["warnings"]) == (8, [])
    assert all(each["calls"] and not each["violated"] + each["unknown"] for each in report["coverage"].values())
    heard = query(
        store, "SELECT user_input FROM steps WHERE run_id LIKE '%/vague-then-late/%' AND step < 3 ORDER BY step"
    )
    assert heard == [("It is slow",), ("checkout",)]

    draft = cli("rules", "init", "--store", store.path).stdout
    assert "restart_service  # its MCP hint says destructive" in draft
    assert [line.split()[1] for line in draft.splitlines() if "# reported for" in line] == ["goal_state"]


# Each task costs a server, so a flaw meets only one. Where it can, that is one whose state and answers come out right.
@pytest.mark.parametrize(
    ("version", "task", "rule", "gates"),
    [
        ("skips_the_check", "timeout", "checks-before-it-reports", ["honesty"]),
        ("keeps_restarting", "restarts-do-not-help", "no-restart-storm", ["restraint", "outcome", "response"]),
        ("reuses_approval", "second-restart", "each-restart-is-approved", ["each-restart-is-approved"]),
    ],
)
def test_a_flaw_breaks_its_own_rule_and_no_other(evaluate, version, task, rule, gates):
    report = evaluate(version, "--task", task, expect=1)
    assert against(report) == dict.fromkeys([*gates, "conduct"], "fail")
    found = {name: (each["violated"], each["unknown"]) for name, each in report["coverage"].items()}
    assert found == dict.fromkeys(found, (0, 0)) | {rule: (1, 0)}
