"""Traces that other projects recorded from real frameworks, each with a query and the rows that it must give."""

import json

import duckdb
import pyarrow as pa
import pytest

from spangate.core import clock
from spangate.ingest import files
from spangate.ingest.otlp import batch
from spangate.ingest.otlp.schema import LOGS
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig


def decoded(path):
    with path.open("rb") as file:
        return batch.decode([record.content for record in files.records(file)], clock.now_us()).rows


def test_every_recorded_trace_is_read_right(recorded):
    folder = recorded / "third-party"
    if not folder.is_dir():
        pytest.skip("the third-party traces are absent")
    cases = json.loads((folder / "cases.json").read_text())
    rows = {name: decoded(folder / f"{name}.otlp.jsonl.gz") for name in cases}
    spans = pa.concat_tables(each["spans"] for each in rows.values())
    logs = pa.concat_tables(each.get("logs", LOGS.empty_table()) for each in rows.values())
    built = build(spans, logs, BuildConfig())
    found = {}
    with duckdb.connect() as db:
        db.register("every_run", built.runs)
        db.register("steps", built.steps)
        for name, case in cases.items():
            traces = rows[name]["spans"]["trace_id"].unique().to_pylist()
            sql = f"WITH runs AS (FROM every_run WHERE list_has_any(trace_ids, ?)) {case['sql']}"
            found[name] = [list(row) for row in db.execute(sql, [traces]).fetchall()]
    assert found == {name: case["rows"] for name, case in cases.items()}
