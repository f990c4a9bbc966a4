"""One run, or each run of a conversation, with everything known about it, as JSON."""

from collections import defaultdict

import pyarrow as pa

from spangate.core.jsontext import rows_of
from spangate.errors import NotFoundError
from spangate.reports.common import Row
from spangate.reports.score import RunReport
from spangate.scoring import matching
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.scoring.selection import STARTED
from spangate.store import parts, views
from spangate.store.store import Store


def describe(store: Store, wanted: str) -> RunReport:
    """A trace id finds the run that it is part of."""
    runs, steps = _find(store, wanted)
    return _reports(store, runs.sort_by("run_id").slice(0, 1), steps)[0]


def of_conversation(store: Store, conversation_id: str) -> list[RunReport]:
    """Its runs in the order in which they started. There are none if no run has that id."""
    runs, steps = parts.find(store, "conversation_id", [conversation_id])
    return _reports(store, runs, steps) if runs.num_rows else []


def _reports(store: Store, runs: pa.Table, steps: pa.Table) -> list[RunReport]:
    db, run_ids = views.over(store, _stored_about(store, runs) | {"steps": steps}), runs["run_id"].to_pylist()

    def select(query: str, values: list[str]) -> list[Row]:
        return list(rows_of(db.sql(query, params=[values]).to_arrow_table()))

    def by_run(table: str, order: str) -> defaultdict[str, list[Row]]:
        found = defaultdict(list)
        for row in select(f"FROM {table} WHERE run_id IN (SELECT unnest(?)) ORDER BY {order}", run_ids):
            found[row.pop("run_id") if table == "steps" else row["run_id"]].append(row)
        return found

    findings = by_run("findings", "step NULLS LAST, contract, rule_id")
    own_steps, outcomes, scores = (
        by_run("steps", "step"),
        by_run("outcomes", "check_name"),
        by_run("scores", "contract"),
    )
    namesakes = defaultdict(list)
    query = "SELECT run_id, given_run_id FROM runs WHERE given_run_id IN (SELECT unnest(?::VARCHAR[]))"
    for other in select(f"{query} ORDER BY start_time, run_id", runs["given_run_id"].to_pylist()):
        namesakes[other["given_run_id"]].append(other["run_id"])
    return [
        {
            "schema_version": SCHEMA_VERSION,
            "run": run,
            "other_executions": [other for other in namesakes[run["given_run_id"]] if other != run_id],
            "steps": own_steps[run_id],
            "outcomes": outcomes[run_id],
            "scores": scores[run_id],
            "findings": findings[run_id],
            "first_divergence": _first_divergence(findings[run_id]),
        }
        for run_id, (run,) in by_run("runs", f"{STARTED}, run_id").items()
    ]


def _first_divergence(findings: list[Row]) -> Row | None:
    violations = [finding for finding in findings if finding["verdict"] == "violated"]
    serious = [finding for finding in violations if finding["severity"] != "warning"]
    return next(iter(serious or violations), None)


def _find(store: Store, wanted: str) -> tuple[pa.Table, pa.Table]:
    runs, steps = parts.find(store, "run_id", [wanted])
    if runs.num_rows == 0:
        runs, steps = parts.find(store, "trace_ids", [wanted.lower()])
    if runs.num_rows == 0:
        runs, steps = parts.find(store, "given_run_id", [wanted])
    if runs.num_rows == 0 and wanted != wanted.strip():
        return _find(store, wanted.strip())
    if runs.num_rows == 0:
        raise NotFoundError(f"there is no run {wanted!r}; list them with: spangate sql 'SELECT run_id FROM runs'")
    return runs, steps


def _stored_about(store: Store, runs: pa.Table) -> dict[str, pa.Table]:
    # Scores before findings, as in `views.attach`.
    rows = {name: store.lookup(name, "run_id").rows(runs["run_id"]) for name in ("scores", "findings")}
    outcomes, run_ids = matching.stored_for(store, runs), runs["run_id"].to_pylist()
    # An outcome may belong to another run with the same id or key.
    alike = (matching.candidates(store, outcomes), matching.namesakes(store, run_ids, ["run_id", "given_run_id"]))
    rivals = store.lookup("runs", "run_id").rows(
        list({name for others in alike for name in others["run_id"].to_pylist()} - set(run_ids))
    )
    return rows | {"runs": pa.concat_tables([runs, rivals]), "outcomes": outcomes}
