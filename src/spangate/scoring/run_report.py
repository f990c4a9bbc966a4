"""One run with everything known about it, as JSON."""

import pyarrow as pa

from spangate.core.jsontext import rows_of
from spangate.errors import NotFoundError
from spangate.reports.common import Row
from spangate.reports.score import RunReport
from spangate.scoring import matching
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.store import parts, views
from spangate.store.store import Store


def describe(store: Store, wanted: str) -> RunReport:
    """A trace id finds the run that it is part of."""
    run_id, rows = _stored_about(store, wanted)
    db = views.over(store, rows)

    def select(query: str, value: str) -> list[Row]:
        return list(rows_of(db.sql(query, params=[value]).to_arrow_table()))

    findings = select("FROM findings WHERE run_id = ? ORDER BY step NULLS LAST, contract, rule_id", run_id)
    violations = [finding for finding in findings if finding["verdict"] == "violated"]
    serious = [finding for finding in violations if finding["severity"] != "warning"]
    (run,) = select("FROM runs WHERE run_id = ?", run_id)
    namesakes = select(
        "SELECT run_id FROM runs WHERE given_run_id = ? ORDER BY start_time, run_id", run["given_run_id"]
    )
    return {
        "schema_version": SCHEMA_VERSION,
        "run": run,
        "other_executions": [other["run_id"] for other in namesakes if other["run_id"] != run_id],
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
        runs, steps = parts.find(store, "given_run_id", [wanted])
    if runs.num_rows == 0:
        raise NotFoundError(f"there is no run {wanted!r}; list them with: spangate sql 'SELECT run_id FROM runs'")
    run = runs.sort_by("run_id").slice(0, 1)
    # Scores before findings, as in `views.attach`.
    rows = {name: store.lookup(name, "run_id").rows(run["run_id"]) for name in ("scores", "findings")}
    outcomes, run_id = matching.stored_for(store, run), run["run_id"][0].as_py()
    # An outcome may belong to another run with the same id or key.
    alike = (matching.candidates(store, outcomes), matching.namesakes(store, [run_id], ["run_id", "given_run_id"]))
    rivals = store.lookup("runs", "run_id").rows(
        list({name for runs in alike for name in runs["run_id"].to_pylist()} - {run_id})
    )
    return run_id, rows | {"runs": pa.concat_tables([run, rivals]), "steps": steps, "outcomes": outcomes}
