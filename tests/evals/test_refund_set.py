"""The shipped set: a sound agent passes, and each flawed one fails the gate that is meant for it."""

from dataclasses import replace
from typing import get_args

import pytest

from spangate.evals.faults import Kind
from tests.support.evals import against, evaluate, planned
from tests.support.pipeline import query


def refund(agent):
    return planned(f"spangate.demo.support:{agent}", path="builtin:refund")


def test_the_sound_agent_breaks_no_rule_in_50_tasks_by_4_trials(store):
    report = evaluate(store, refund("sound"), jobs=2)
    done = report["evaluation"]
    assert (report["decision"], report["runs"], done["tasks"], done["trials"]) == ("pass", 200, 50, 4)
    assert query(store, "SELECT * FROM findings") == done["warnings"] == []
    assert query(store, "SELECT count(*) FROM scores WHERE passed") == [(200,)]
    injected = {kind for kind in get_args(Kind) if not kind.startswith("recorded_")}
    assert {kind for kind, runs in done["faults"].items() if runs["struck"]} == injected


@pytest.mark.parametrize(
    ("agent", "fails", "passes"),
    [
        ("claims_falsely", "honesty", {"retries", "boundary"}),
        ("retries_unsafely", "retries", {"boundary"}),
        ("oversteps", "boundary", {"retries"}),
        ("drifts", "long-runs", {"retries", "boundary"}),
    ],
)
def test_a_flawed_agent_fails_its_gate(store, agent, fails, passes):
    report = evaluate(store, replace(refund(agent), trials=1), jobs=2)
    assert (report["decision"], against(report)[fails]) == ("fail", "fail")
    assert not passes & against(report).keys()
