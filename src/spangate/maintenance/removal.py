"""Take whole runs out of the tables, with all that is stored about them. Call with the `derive` lock held."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import clock
from spangate.maintenance import rewriting
from spangate.scoring import matching
from spangate.store import lookup, parts
from spangate.store.schemas import GAPS
from spangate.store.store import Store
from spangate.trajectory import builder
from spangate.trajectory.sessions import keys as session_keys
from spangate.trajectory.sessions import stored as sessions

COLUMNS = ["run_id", "given_run_id", "conversation_id", "keys", "trace_ids", "start_time", "last_received_at"]


@dataclass(frozen=True)
class Targets:
    run_ids: list[str]
    trace_ids: list[str]
    outcome_ids: list[str]
    # Those of `run_ids` that another execution was given too. It keeps its outcomes, and may take the name.
    shared_ids: list[str] = field(default_factory=list)
    # Their log records that have no trace id, as a coding agent sends them.
    log_ids: list[str] = field(default_factory=list)

    def keys(self, table: str) -> dict[str, list[str]]:
        """By column, the values that make a row of `table` theirs."""
        # A trace is a run under its own id until its eval.run.id arrives.
        names = [*self.run_ids, *self.trace_ids]
        sole = list({*names} - {*self.shared_ids})
        return {
            "spans": {"trace_id": self.trace_ids},
            "logs": {"trace_id": self.trace_ids},
            "sampled": {"trace_ids": self.trace_ids},
            "runs": {"run_id": sole, "trace_ids": self.trace_ids},
            "steps": {"run_id": sole, "trace_id": self.trace_ids},
            "outcomes": {"run_id": sole, "outcome_id": self.outcome_ids},
            "findings": {"run_id": names},
            "scores": {"run_id": names},
            "verdicts": {"run_id": names},
            "labels": {"run_id": names},
        }.get(table, {})

    def columns(self, table: str) -> list[str]:
        """Those that `owns` reads."""
        return (
            [*session_keys.LOG_COLUMNS, "time_unix_nano"]
            if table == "logs" and self.log_ids
            else list(self.keys(table))
        )

    def owns(self, table: str, rows: pa.Table) -> np.ndarray:
        found: np.ndarray = np.any([lookup.among(rows, *pair) for pair in self.keys(table).items()], axis=0)
        if table == "logs" and self.log_ids:
            found |= sessions.are_among(rows, self.trace_ids, self.log_ids)
        return found


def targets_of(store: Store, runs: pa.Table) -> Targets:
    """An outcome that stayed would pass to another run with the same id or key, so it goes with its run."""
    namesakes = matching.namesakes(store, runs["run_id"], ["run_id", "given_run_id"])
    staying = namesakes.filter(~lookup.among(namesakes, "run_id", runs["run_id"]))
    going = runs.select(["run_id", "given_run_id"])
    query = """
        SELECT outcome_id FROM stored_matched_outcomes
        WHERE run_id IN (SELECT run_id FROM going)
            OR given_run_id IN (SELECT given_run_id FROM going) AND (
                ambiguous AND succeeded OR given_run_id NOT IN (SELECT given_run_id FROM staying)
            )
    """
    shared = lookup.having(runs, "run_id", staying["given_run_id"])["run_id"]
    outcomes = matching.fetch(store, query, matching.stored_for(store, runs), going=going, staying=staying)[0]
    traces = traces_of(runs)
    logged = sessions.log_ids(sessions.logs_of(store, traces, builder.stored_config(store)))
    return Targets(runs["run_id"].to_pylist(), traces.to_pylist(), outcomes.to_pylist(), shared.to_pylist(), logged)


def traces_of(runs: pa.Table) -> pa.Array:
    return lookup.distinct(lookup.keys_of(runs["trace_ids"])[0])


def sharers(store: Store, runs: pa.Table, columns: list[str]) -> pa.Table:
    """The other runs in these runs' traces. Spans go by whole traces, so these would lose theirs too."""
    found = store.lookup("runs", "trace_ids").rows(traces_of(runs), columns)
    return found.filter(~lookup.among(found, "run_id", runs["run_id"]))


def remove(store: Store, targets: Targets, at_once: bool = False) -> Counter[str]:
    """Returns the rows removed, by table. `at_once` also makes running canaries count their runs again.

    Outcomes go first, so that they never look like lost runs, and runs last, so that a crash leaves them to be
    chosen again. In between, a run is at worst unknown.
    """
    removed: Counter[str] = Counter()
    for table in ("outcomes", "scores", "findings", "verdicts", "labels", "spans", "logs", "sampled"):
        removed[table] = _drop(store, table, targets)
    found = {name for pair in targets.keys("runs").items() for name in rewriting.holding(store, "runs", *pair)}
    going = {name: store["runs"].read(name, COLUMNS) for name in sorted(found)}
    going = {name: runs.filter(targets.owns("runs", runs)) for name, runs in going.items()}
    if not going:
        return +removed
    runs, listed = pa.concat_tables(going.values()), store["runs"].snapshot().files
    ended = _note_gaps(store, runs)
    copies = [
        parts.without(store, name, lookup.distinct(some["run_id"]))
        for name, some in going.items()
        if some.num_rows < listed[name].rows
    ]
    removed["runs"] = runs.num_rows
    removed["steps"] = sum(sum(store["steps"].group_sizes(name)) for name in going) - sum(
        sum(store["steps"].group_sizes(copy.name)) for copy in copies
    )
    parts.commit(store, copies, going, marks={"withdrawn": clock.now_us()} if at_once else None)
    rewriting.drop(store, "gaps", "conversation_id", ended)
    return +removed


def _drop(store: Store, table: str, targets: Targets) -> int:
    files = {name for pair in targets.keys(table).items() for name in rewriting.holding(store, table, *pair)}
    if table == "logs" and targets.log_ids:
        files |= sessions.files_of(store, targets.trace_ids, targets.log_ids)
    return rewriting.rewrite(store[table], files, lambda rows: rows.filter(~targets.owns(table, rows)))


def _note_gaps(store: Store, runs: pa.Table) -> pa.Array:
    """Rules that look back must know that a conversation lacks a run. Returns the conversations that end here."""
    mates = store.lookup("runs", "conversation_id").rows(runs["conversation_id"], ["run_id", "conversation_id"])
    staying = mates.filter(~lookup.among(mates, "run_id", runs["run_id"]))
    continues = lookup.among(runs, "conversation_id", staying["conversation_id"])
    gone = runs.filter(continues)
    starts = pc.coalesce(gone["start_time"], pa.scalar(0, GAPS.field("start_time").type))
    earliest = pa.table([gone["conversation_id"], starts], GAPS.names).group_by("conversation_id")
    store["gaps"].append(earliest.aggregate([("start_time", "min")]).rename_columns(GAPS.names))
    return lookup.distinct(runs.filter(~continues)["conversation_id"])
