import json
from collections import Counter
from itertools import product
from pathlib import Path

import pytest
from scipy import stats
from typer.testing import CliRunner

from benchmarks.gate_simulation import verdict_on_slices
from spangate.cli.main import app
from spangate.planning.plan import plan
from tests.support.pipeline import contract
from tests.support.samples import OUTCOME, judged, sample

VERIFIED = {"metric": "verified_completion", "min": 0.95}
NO_WORSE = {"metric": "verified_completion", "worse_than_baseline": {"margin": 0.3}}


def planned(gate, rate, **options):
    judges = {"tone": {"rubric": "Is it polite?", "model": "m"}}
    return plan(contract(outcome=OUTCOME, judges=judges, gates=[gate]), rate, **options)["gates"][0]


def assert_chances(row, slow):
    assert row["chances"] == pytest.approx({name: slow[name] for name in ("pass", "inconclusive", "fail")}, abs=2e-4)


@pytest.mark.parametrize(("rate", "tasks"), [(1, 59), (0.99, 124), (0.98, 234), (0.97, 601), (0.95, None), (0, None)])
def test_the_tasks_that_95_percent_takes(rate, tasks):
    for gate in (VERIFIED, {"metric": "false_success", "max": 0.05}, {"metric": "duration_p95", "max": 8}):
        row = planned(gate, rate)
        assert (row["flawless_tasks_needed"], row["tasks_needed"]) == (59, tasks)
        assert (row["chances"]["pass"] >= 0.8) == (tasks is not None)


@pytest.mark.parametrize(
    "gate",
    [
        VERIFIED | {"min": 0.7},
        VERIFIED | {"min": 0.7, "basis": "point"},
        VERIFIED | {"min": 1},
        {"metric": "false_success", "max": 0.3},
        {"metric": "false_success_gap", "max": 0.3},
        {"metric": "duration_p70", "max": 8},
        {"metric": "duration_p95", "max": 8},
        {"metric": "duration_p100", "max": 8},
    ],
)
def test_the_chances_are_those_of_the_gates_own_verdicts(gate):
    slow = Counter()
    for wrong in range(11):
        right = [n >= wrong for n in range(15)]
        runs = sample(
            verified=right,
            claimed=[True] * 15,
            false_success=[not each for each in right],
            duration_s=[1 if each else 9 for each in right],
        )
        slow[judged(gate, runs).decision] += stats.binom.pmf(wrong, 15, 0.15)
    assert_chances(planned(gate, 0.85, tasks=15), slow)


def test_the_chances_against_a_baseline():
    slow = Counter()
    for regressed, gained in product(range(7), repeat=2):
        chance = stats.multinomial.pmf([regressed, gained, 6 - regressed - gained], 6, [0.21, 0.21, 0.58])
        if chance > 0:
            release, baseline = [n >= regressed for n in range(6)], [n < 6 - gained for n in range(6)]
            slow[judged(NO_WORSE, sample(verified=release), sample(verified=baseline)).decision] += chance
    assert_chances(planned(NO_WORSE, 0.7, tasks=6), slow)


def test_the_chances_of_slices():
    slow = Counter()
    for hits in product(range(24, 31), repeat=2):
        slow[verdict_on_slices(30, tuple(sorted(hits)))] += stats.binom.pmf(hits, 30, 0.96).prod()
    slow["fail"] += 1 - slow.total()
    assert_chances(planned(VERIFIED | {"min": 0.9, "by": "cohort"}, 0.96, tasks=60, slices=2), slow)


def test_repeated_trials_change_how_often_a_task_goes_right():
    for metric, rate in (("pass_hat_2", 0.99**2), ("pass_at_2", 1 - 0.01**2)):
        assert planned(VERIFIED | {"metric": metric}, 0.99)["chances"] == planned(VERIFIED, rate)["chances"]


def test_a_gate_without_a_bound_takes_the_size_from_which_it_keeps_passing():
    smoke = VERIFIED | {"basis": "point"}
    assert planned(smoke, 0.98)["tasks_needed"] == 20
    assert [planned(smoke, 0.98, tasks=n)["chances"]["pass"] > 0.8 for n in (19, 20, 39)] == [False, True, True]


@pytest.mark.parametrize(
    "gate",
    [
        {"metric": "lost_runs", "max": 1},
        {"metric": "judges.tone", "min": 0.9},
        {"metric": "duration_p95", "worse_than_baseline": {"margin": "20%"}},
    ],
)
def test_a_gate_without_a_plan_says_why(gate):
    row = planned(gate, 0.98)
    assert (row["tasks_needed"], row["chances"]) == (None, None)
    assert row["notes"][0].startswith("No plan: ")


def test_the_command():
    rules = [{"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"}]
    Path("c.yaml").write_text(json.dumps({"contract": "c", "outcome": OUTCOME, "rules": rules, "gates": [VERIFIED]}))

    def run(*options):
        return CliRunner().invoke(app, ["plan", "--rules", "c.yaml", "--true-rate", *options])

    rows = json.loads(run("98%", "--tasks", "100", "--format", "json").stdout)["gates"]
    assert [(row["id"], row["at_tasks"]) for row in rows] == [
        ("verified_completion", 100),
        ("no-deletes", 100),
        ("baseline", 100),
    ]
    assert rows[1]["chances"]["pass"] == pytest.approx(0.98**100, abs=1e-4)
    assert "234" in run("0.98").stdout
    assert [run(rate).exit_code for rate in ("98", "nan", "most")] == [2] * 3
