"""One run with everything known about it, as JSON."""

from typing import Any

from spangate import duck
from spangate.errors import NotFoundError
from spangate.jsontext import rows_of
from spangate.scoring.scorecard import SCHEMA_VERSION


def describe(db: duck.Connection, run_id: str) -> dict[str, Any]:
    """`db` has the store's views. A trace id finds the run that it is part of."""

    def select(query: str, value: str) -> list[dict[str, Any]]:
        return list(rows_of(db.sql(query, params=[value]).to_arrow_table()))

    runs = select("FROM runs WHERE run_id = ?", run_id)
    runs = runs or select("FROM runs WHERE lower(?) IN trace_ids ORDER BY run_id", run_id)
    if not runs:
        raise NotFoundError(f"there is no run {run_id!r}; list them with: spangate sql 'SELECT run_id FROM runs'")
    run_id = runs[0]["run_id"]
    findings = select("FROM findings WHERE run_id = ? ORDER BY step NULLS LAST, contract, rule_id", run_id)
    violations = [finding for finding in findings if finding["verdict"] == "violated"]
    serious = [finding for finding in violations if finding["severity"] != "warning"]
    return {
        "schema_version": SCHEMA_VERSION,
        "run": runs[0],
        "steps": select("SELECT * EXCLUDE (run_id) FROM steps WHERE run_id = ? ORDER BY step", run_id),
        "outcomes": select("FROM outcomes WHERE run_id = ? ORDER BY check_name", run_id),
        "scores": select("FROM scores WHERE run_id = ? ORDER BY contract", run_id),
        "findings": findings,
        "first_divergence": next(iter(serious or violations), None),
    }
