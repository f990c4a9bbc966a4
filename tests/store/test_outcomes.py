from datetime import UTC, datetime

import pytest

from spangate.app import loading
from spangate.errors import MalformedError
from spangate.store.outcomes import Outcome
from tests.support.pipeline import ingest, query, report
from tests.support.spans import SECOND, START, Trace


def at(seconds):
    return datetime.fromtimestamp(START / SECOND + seconds, UTC).isoformat()


def counted(store):
    return query(store, "SELECT run_id, passed FROM outcomes ORDER BY ALL")


def test_the_latest_observation_counts_and_a_failure_wins_a_tie(store):
    report(
        store,
        {"run_id": "a", "passed": True, "observed_at": at(9)},
        {"run_id": "b", "passed": False, "observed_at": at(5)},
    )
    report(
        store,
        {"run_id": "a", "passed": False, "observed_at": at(1)},
        {"run_id": "b", "passed": True, "observed_at": at(5)},
    )
    report(store, {"run_id": "c", "passed": False}, {"run_id": "c", "passed": True})
    assert counted(store) == [("a", True), ("b", False), ("c", False)]
    assert len(query(store, "FROM outcome_history")) == 6


def test_loading_again_does_not_undo_a_reversal(store):
    for passed in (True, False, True):
        report(store, {"run_id": "a", "passed": passed})
    assert counted(store) == [("a", False)]
    assert len(query(store, "FROM outcome_history")) == 2


def test_the_loader_counts_repeats(store):
    a, b = (Outcome(run_id=run_id, check="goal_state", passed=True) for run_id in "ab")
    assert loading.load_outcomes(store, [a]).to_json() == {"outcomes": 1}
    assert loading.load_outcomes(store, [a, b, b]).to_json() == {"outcomes": 3, "repeats": 2}


def test_a_key_matches_the_last_run_to_have_started_with_all_its_parts(store):
    def run(run_id, seconds, **keys):
        attributes = {f"eval.key.{name}": value for name, value in keys.items()}
        return Trace(run_id, attributes=attributes, start=START + seconds * SECOND).finished()

    report(
        store,
        {"key": {"ticket": 7}, "passed": False, "observed_at": at(50)},
        {"key": {"shop": "x", "ticket": "7"}, "passed": True, "observed_at": at(500)},
        {"key": {"ticket": "7"}, "passed": True, "observed_at": at(-5)},
    )
    ingest(
        store,
        run("first", 0, ticket=7),
        run("second", 100, ticket=7, shop="x"),
        run("third", 200, ticket=7, shop="y"),
    )
    assert counted(store) == [("first", False), ("second", True), (None, True)]


@pytest.mark.parametrize(
    "bad",
    [{"passed": True}, {"run_id": "a", "passed": "no"}, {"run_id": "a", "passed": True, "effect": "done"}],
)
def test_one_bad_outcome_loads_none(store, bad):
    with pytest.raises(MalformedError):
        report(store, {"run_id": "good", "passed": True}, bad)
    assert counted(store) == []
