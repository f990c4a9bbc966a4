"""One run with everything known about it, as JSON."""

from typing import Any

import pyarrow as pa

from spangate.errors import NotFoundError
from spangate.jsontext import rows_of
from spangate.scoring import matching
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.store import parts, views
from spangate.store.store import Store


def describe(store: Store, wanted: str) -> dict[str, Any]:
    """A trace id finds the run that it is part of."""
    run_id, rows = _stored_about(store, wanted)
    db = views.over(store, rows)

    def select(query: str, value: str) -> list[dict[str, Any]]:
        return list(rows_of(db.sql(query, params=[value]).to_arrow_table()))

    findings = select("FROM findings WHERE run_id = ? ORDER BY step NULLS LAST, contract, rule_id", run_id)
    violations = [finding for finding in findings if finding["verdict"] == "violated"]
    serious = [finding for finding in violations if finding["severity"] != "warning"]
    return {
        "schema_version": SCHEMA_VERSION,
        "run": select("FROM runs WHERE run_id = ?", run_id)[0],
        "steps": select("SELECT * EXCLUDE (run_id) FROM steps WHERE run_id = ? ORDER BY step", run_id),
        "outcomes": select("FROM outcomes WHERE run_id = ? ORDER BY check_name", run_id),
        "scores": select("FROM scores WHERE run_id = ? ORDER BY contract", run_id),
        "findings": findings,
        "first_divergence": next(iter(serious or violations), None),
    }


def _stored_about(store: Store, wanted: str) -> tuple[str, dict[str, pa.Table]]:
    runs, steps = parts.find(store, "run_id", [wanted])
    if runs.num_rows == 0:
        runs, steps = parts.find(store, "trace_ids", [wanted.lower()])
    if runs.num_rows == 0:
        raise NotFoundError(f"there is no run {wanted!r}; list them with: spangate sql 'SELECT run_id FROM runs'")
    run = runs.sort_by("run_id").slice(0, 1)
    # Scores before findings, as in `views.attach`.
    rows = {name: store.lookup(name, "run_id").rows(run["run_id"]) for name in ("scores", "findings", "outcomes")}
    keyed = matching.keyed_like(store, run)
    run_id = run["run_id"][0].as_py()
    # A keyed outcome may belong to another run with the same key.
    rivals = store.lookup("runs", "run_id").rows(
        list({*matching.candidates(store, keyed)["run_id"].to_pylist()} - {run_id})
    )
    outcomes = pa.concat_tables([rows["outcomes"], keyed])
    return run_id, rows | {"runs": pa.concat_tables([run, rivals]), "steps": steps, "outcomes": outcomes}
