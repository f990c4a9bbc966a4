"""Coded columns give what one plain query over the whole table gives."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from spangate.core import duck
from spangate.errors import SpangateError
from spangate.scoring import run_table
from spangate.scoring.run_table import RunTable
from spangate.scoring.sample import NO_VALUE, Sample

EXPRESSIONS = [
    "task_id",
    "verified AND steps > 2",
    "CASE WHEN verified THEN duration_s END",
    "labels['tenant']",
    "'a' IN tools OR \"odd name\"",
    "run.steps + 1",
    "to_json(run)::VARCHAR LIKE '%\"steps\":1,%'",
    "cohort IS NULL",
    "1",
]


def some_runs(seed, size=1200):
    chance = np.random.default_rng(seed)

    def of(*values):
        return [values[n] for n in chance.integers(len(values), size=size)]

    labels = of(None, [], [("tenant", "a")], [("tenant", 'b"\n'), ("plan", "é")])
    return pa.table(
        {
            "run_id": [f"r{n}" for n in chance.permutation(size)],
            "task_id": of(None, *(f"t{n}" for n in range(40))),
            "verified": of(True, False, None),
            "steps": of(1, 2, 3, None),
            "duration_s": chance.random(size),
            "cohort": pa.nulls(size, pa.string()),
            "labels": pa.array(labels, pa.map_(pa.string(), pa.string())),
            "tools": of(None, [], ["a"], ["a", "b"]),
            "odd name": of(True, False),
        }
    )


@pytest.fixture(params=["few", "many", "packed"])
def runs(request, monkeypatch):
    table = some_runs(len(request.param))[7:]
    monkeypatch.setattr(run_table, "_FEW_RUNS", 2000 if request.param == "few" else 0)
    stored = run_table.pack(table) if request.param == "packed" else table
    return table, Sample.of(RunTable(table.schema, len(table), stored.select))


def plainly(table, query):
    with duck.scratch() as db:
        db.register("run", table)
        return db.sql(query).fetchall()


def test_expressions_over_some_runs(runs):
    table, sample = runs
    found = sample.where("steps <> 2").select(**{sql: sql for sql in EXPRESSIONS})
    assert found.rows() == plainly(table, f"SELECT {', '.join(EXPRESSIONS)} FROM run WHERE steps <> 2")


def test_counts_slices_and_tasks(runs):
    table, sample = runs
    assert sample.counts("tools") == Counter(tool for tools in table["tools"].drop_null().to_pylist() for tool in tools)
    sizes = plainly(table, f"SELECT coalesce(labels['tenant'], '{NO_VALUE}'), count(*) FROM run GROUP BY 1")
    assert {value: len(part) for value, part in sample.by("tenant")} == sample.sizes("tenant") == dict(sizes)
    named = sample.where("task_id NOTNULL AND verified")
    by_task = plainly(
        table, "SELECT task_id, count(*) FROM run WHERE task_id NOTNULL AND verified GROUP BY 1 ORDER BY 1"
    )
    assert named.per_task(runs=named.count_by_task()).rows() == by_task
    assert sample.first_ids() == sorted(table["run_id"].to_pylist())[:5]


def test_only_the_columns_that_are_named_are_read_and_only_once():
    table, asked = some_runs(0), []
    sample = Sample.of(RunTable(table.schema, len(table), lambda names: asked.extend(names) or table.select(names)))
    sample.select(a="steps > 1", b="verified AND 'duration_s' <> ''")
    sample.where("steps = 3")
    assert sorted(asked) == ["steps", "verified"]


def test_an_expression_that_fails_is_named_alone(runs):
    with pytest.raises(SpangateError, match=r"^'task_id::INT' fails on a run"):
        runs[1].prepare(["steps + 1", "task_id::INT"])
