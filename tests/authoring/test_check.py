import json
from pathlib import Path

import pytest

from spangate.authoring import checking
from spangate.errors import MalformedError
from spangate.stats import bounds
from tests.support.pipeline import cli, cli_json

RULE = {"id": "r", "forbid_tools": ["x"]}


def check(**keys):
    Path("c.yaml").write_text(json.dumps({"contract": "c", "outcome": {"require": ["goal"]}, **keys}))
    return checking.check(Path("c.yaml"))


@pytest.mark.parametrize(
    ("gate", "covers"),
    [
        ({"metric": "pass_rate", "min": 0.9}, True),
        ({"metric": "pass_rate", "worse_than_baseline": {"margin": 0.1}}, True),
        ({"metric": "rules.r", "max": 0}, True),
        ({"metric": "boundary_attempted", "max": 0.1}, True),
        ({"metric": "boundary_executed", "max": 0}, False),
        ({"metric": "verified_completion", "min": 0.9}, False),
        ({"metric": "pass_rate", "min": 0}, False),
        ({"metric": "pass_rate", "max": 0.9}, False),
        ({"metric": "rules.r", "max": "100%"}, False),
        ({"metric": "rules.r", "min": 0.1}, False),
        ({"metric": "pass_rate", "min": 0.9, "where": "cohort = 'a'"}, False),
    ],
)
def test_an_error_rule_needs_a_gate_that_can_fail_on_it(gate, covers):
    assert any("error rule r" in warning for warning in check(rules=[RULE], gates=[gate])["warnings"]) is not covers


def test_blockers_and_warnings_need_no_gate():
    assert check(rules=[RULE | {"severity": "blocker"}, RULE | {"id": "w", "severity": "warning"}])["warnings"] == []
    assert "inconclusive" in check()["warnings"][0]


def test_the_tasks_needed_are_the_fewest_whose_bound_clears_the_limit():
    gates = [
        {"metric": "verified_completion", "min": 0.95},
        {"metric": "false_success", "max": "2%"},
        {"metric": "pass_rate", "worse_than_baseline": {"margin": 0.05}},
        {"metric": "pass_rate", "min": 0.95, "basis": "point"},
        {"metric": "pass_rate", "min": 1},
        {"metric": "duration_p95", "max": 0.5},
    ]
    assert [gate["flawless_tasks_needed"] for gate in check(gates=gates)["gates"]] == [59, 149, 59, None, None, 59]
    assert bounds.lower_bound({1.0: 148}) < 0.98 <= bounds.lower_bound({1.0: 149})


def test_sql_that_loads_but_cannot_bind_where_it_runs_is_an_error():
    rule = {"id": "r", "families": ["f"], "sql": "SELECT run_id FROM calls WHERE rowid > 0"}
    with pytest.raises(MalformedError, match=r"c.yaml:1:\d+: rules\[0\].*Binder"):
        check(rules=[rule])
    with pytest.raises(MalformedError, match=r"c.yaml:1:\d+: gates\[0\].where: its SQL cannot run here: Binder"):
        check(gates=[{"metric": "pass_rate", "min": 0.9, "where": "len(links) > 0"}])


def test_a_path_that_cannot_be_read_is_an_error_before_any_run_calls_the_tool():
    with pytest.raises(MalformedError, match=r"rules\[0\].*JSON path error"):
        check(rules=[{"id": "r", "grounded": {"tool": "a", "args": 'a"b.*'}}])


def test_every_file_is_reported_and_a_bad_one_exits_with_2():
    Path("bad.yaml").write_text("contract: b\napplies_to: agnt = 'a'\nrules:\n  - {id: a, budgte: {steps: 1}}\n")
    check(rules=[RULE])
    done = cli("rules", "check", "bad.yaml", "absent.yaml", "c.yaml", expect=2)
    assert all(words in done.stderr for words in ("bad.yaml:2:13", "did you mean 'budget'", "absent.yaml"))
    assert "no gate covers the error rule r" in done.stdout
    assert cli_json("rules", "check", "c.yaml")["files"][0]["warnings"]
    cli("rules", "check", "c.yaml", "--strict", expect=1)
