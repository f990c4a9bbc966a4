"""Scored runs written as columns, for gates that need many of them."""

import pyarrow as pa

from spangate.gate import thresholds
from spangate.scoring.sample import Sample
from tests.support.pipeline import contract

OUTCOME = {"require": "goal_state"}
_TYPES = {"verified": pa.bool_(), "claimed": pa.bool_(), "false_success": pa.bool_(), "cohort": pa.string()}


def sample(tasks=None, **columns):
    """Each run is its own task, unless `tasks` gives one for each."""
    size = len(next(iter(columns.values())))
    tasks = range(size) if tasks is None else tasks
    usual = {
        "run_id": [f"r{n}" for n in range(size)],
        "task_id": pa.array([None if task is None else f"t{task}" for task in tasks], pa.string()),
        **{name: [True] * size for name in ("has_top_span", "eligible", "rules_held")},
        "labels": pa.nulls(size, pa.map_(pa.string(), pa.string())),
    }
    given = {name: pa.array(values, _TYPES.get(name, pa.float64())) for name, values in columns.items()}
    return Sample.of(pa.table(usual | given))


def judged(gate, release, baseline=None):
    rules = contract(outcome=OUTCOME, gates=[gate])
    (reason,) = thresholds.judge(rules.gates[0], rules.metric(gate["metric"]), release, baseline)
    return reason
