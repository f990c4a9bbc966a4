"""Every run with its recorded verdicts. Figures and lists of runs both come from it, so they agree.

It holds what the first page needs. Any other column is read when a page first asks for it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import clock
from spangate.ingest.otlp.schema import TEXT, TIME
from spangate.scoring import agents
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.overview import STATE
from spangate.scoring.run_table import RunTable
from spangate.scoring.sample import NO_VALUE, SLICE_COLUMNS, Sample
from spangate.server.web import last_outcomes
from spangate.server.web.background_cache import BackgroundCache, Cached, versions
from spangate.server.web.page_request import PageRequest
from spangate.server.web.recorded_scores import RecordedScores
from spangate.store.schemas import RUNS
from spangate.store.store import Store
from spangate.trajectory.releases import OF_RUN

Json = dict[str, Any]
T = TypeVar("T")
_HELD = [
    *("run_id", "release", "releases", "start_time", "last_received_at", "revision", "evidence", "has_top_span"),
    *("tool_errors", "duration_s", "sample_probability"),
]
# Runs can be listed by these, as they can by the columns that make slices.
LISTED_BY = ("conversation_id", "trial", "framework", "dialect", "scenario_set_version", "environment_snapshot")
_ON_FIRST_USE = [
    *LISTED_BY,
    *(name for name in SLICE_COLUMNS if name != "release"),
    *("sampled_at", "labels", "steps", "tool_calls", "model_calls"),
    *("input_tokens", "output_tokens", "cost_usd"),
]
_CODED = [*SLICE_COLUMNS, "framework", "dialect", "evidence", "clock_problem", "origin"]
_RULE_LISTS = ("violated", "undecided")
_SCHEMA = pa.schema(
    [
        *map(RUNS.field, [*_HELD, *_ON_FIRST_USE]),
        *((name, TEXT) for name in ("owner", "clock_problem", "contract", "contract_hash")),
        *((name, pa.bool_()) for name in ("outdated", "verified", "claimed", "false_success", "passed")),
        *((name, pa.bool_()) for name in ("eligible", "rules_held")),
        *((name, pa.list_(TEXT)) for name in _RULE_LISTS),
    ]
)
_SHOWN = {
    name: name for name in ("run_id", "owner", "release", "contract", "start_time", "evidence", "outdated", "violated")
}
_SHOWN_FROM_FILES = ["task_id", "trial", "duration_s", "steps", "input_tokens", "output_tokens", "cost_usd"]


class RunIndex:
    """A row for each run and each contract that has scored it.

    `start_time` is `selection.STARTED`, so no row has a `clock_problem`. `owner` is the agent that it is shown under.
    """

    def __init__(self, store: Store) -> None:
        self._stored = NumberedRows(store["runs"], list(store["runs"].snapshot().files.values()))
        columns = list(dict.fromkeys([*_HELD, "clock_problem", *agents.COLUMNS, *last_outcomes.RUN_COLUMNS]))
        pieces = [(last_outcomes.described(rows), _held(rows)) for _, rows in self._stored.slices(columns, _CODED)]
        described, runs = pl.concat(each for each, _ in pieces), pa.concat_tables(each for _, each in pieces)
        reported_at, stray_at = last_outcomes.of_runs(store, described)
        self._scores = RecordedScores(store, described["id"])
        received_at = _microseconds(runs["last_received_at"])
        self.run_count = self._stored.count
        self.partial_runs: int = pc.sum(runs["is_partial"], min_count=0).as_py()
        stray_at = received_at.max(initial=stray_at, where=~runs["has_top_span"].fill_null(True).to_numpy())
        # When the last outcome without a run came, or the last span of a run without its top one.
        self.stray_at = clock.moment(int(stray_at)) if stray_at else None

        changed_at, scores = np.maximum(received_at, reported_at)[self._scores.runs], self._scores.rows
        outdated = pc.greater(changed_at, scores["scored_at"].cast(pa.int64())).fill_null(False)
        self._ready = dict(zip(_HELD, self._by_row(runs.select(_HELD)).columns, strict=True)) | {"outdated": outdated}
        owners = agents.of_runs(Sample.of(runs.select(agents.COLUMNS)))
        self._ready |= {"owner": owners.take(self._scores.runs), "clock_problem": pa.nulls(len(changed_at), TEXT)}
        self._ready |= {name: scores[name] for name in ("contract", "contract_hash", "claimed", "rules_held")}
        # A score that is older than its run's last span or outcome says nothing of the run as it is.
        self._ready |= {
            name: pc.if_else(outdated, None, scores[name]) for name in ("verified", "false_success", "passed")
        }
        self._ready["eligible"] = pc.or_(outdated, scores["eligible"].fill_null(True))
        self._table = RunTable(_SCHEMA, len(changed_at), self._read)
        self._table.load(list(self._ready))
        # A summary for each agent, release and contract, the latest first. Runs without a score have no contract.
        self.releases = self._summaries(changed_at)

    @property
    def rules(self) -> dict[str, dict[str, str]]:
        """For each contract, the severity of each rule that has a finding."""
        return self._scores.findings[1]

    def sample(self) -> Sample:
        """All the rows. What is computed from it goes with it, so visitors' filters do not pile up."""
        return Sample.of(self._table.sharing_columns())

    def once_each(self, rows: Sample) -> Sample:
        """One row for each run, where several contracts have scored some."""
        return rows.keep(np.diff(self._scores.runs[rows.rows], prepend=-1) != 0)

    def count_runs(self, rows: Sample) -> int:
        """Fewer than the rows, where several contracts have scored a run."""
        return int(np.count_nonzero(np.diff(self._scores.runs[rows.rows], prepend=-1)))

    def runs_of(self, rows: Sample) -> np.ndarray:
        """The number of each row's run. Runs are numbered in the order of their parts."""
        runs: np.ndarray = self._scores.runs[rows.rows]
        return runs

    def parts_of(self, rows: Sample) -> list[tuple[str, int, int]]:
        """The name of each part that has any of the rows, and its range of run numbers. The newest run's is first."""
        started = _microseconds(self._table["start_time"])[rows.rows]
        parts = sorted(self._stored.by_file(self.runs_of(rows)), key=lambda part: -started[part[2]].max())
        return [(file.name, first, first + file.rows) for file, first, _ in parts]

    def newest(self, rows: Sample, skipped: int, most: int) -> list[Json]:
        return self.ordered(rows, skipped, most, "start_time", descending=True)

    def ordered(self, rows: Sample, skipped: int, most: int, column: str, descending: bool) -> list[Json]:
        """Some of the rows as a list shows them, by a number or `start_time`. Unknowns come last, and ties by age."""
        if (end := min(skipped + most, len(rows))) <= skipped:
            return []
        started = _microseconds(self._table["start_time"])
        values = started[rows.rows] if column == "start_time" else rows.numbers(f"({column})::DOUBLE")
        keys = np.nan_to_num(-values if descending else values, nan=np.inf)
        # Only the runs between the page's first and its last need sorting.
        first, last = np.partition(keys, [skipped, end - 1])[[skipped, end - 1]]
        near = rows.keep(is_near := (keys >= first) & (keys <= last))
        order = near.select(run_id="run_id", contract="contract").with_columns(
            key=keys[is_near], age=-started[near.rows], row=near.rows
        )
        in_order = order.lazy().sort("key", "age", "run_id", "contract")
        chosen = in_order.slice(skipped - int((keys < first).sum()), end - skipped).collect()["row"].to_numpy()
        shown = near.keep(np.isin(near.rows, chosen))
        found = shown.select(**_SHOWN, state=STATE).with_columns(run=self.runs_of(shown))
        found = found.select(pl.all().gather(np.searchsorted(shown.rows, chosen)))
        numbers, places = np.unique(found["run"].to_numpy(), return_inverse=True)
        return found.hstack(pl.DataFrame(self._stored.take(numbers, _SHOWN_FROM_FILES).take(places))).to_dicts()

    def of_release(self, release: str, agent: str | None = None) -> list[Json]:
        return [each for each in self.releases if each["release"] == release and agent in (None, each["agent"])]

    def _read(self, names: Sequence[str]) -> pa.Table:
        found = {name: self._ready.pop(name) for name in names if name in self._ready}
        found |= {name: self._scores.findings[0][name] for name in names if name in _RULE_LISTS}
        if stored := [name for name in names if name not in found]:
            rows = pa.concat_tables(rows for _, rows in self._stored.slices(stored, _CODED))
            found |= zip(stored, self._by_row(rows).columns, strict=True)
        return pa.table(found)

    def _by_row(self, runs: pa.Table) -> pa.Table:
        return runs if len(runs) == len(self._scores.runs) else runs.unify_dictionaries().take(self._scores.runs)

    def _summaries(self, changed_at: np.ndarray) -> list[Json]:
        """As in a gate, a run whose traces name several releases counts for each of them."""
        names = ("contract", "contract_hash", "verified", "false_success", "outdated", "eligible")
        kinds = {name: name for name in names} | {"tool_error": "tool_errors > 0"}
        alike = self.sample().groups(agent="owner", release=f"list_distinct({OF_RUN})", **kinds)
        stored = {"started_at": "start_time", "received_at": "last_received_at", "revision": "revision"}
        moments = {name: _microseconds(self._table[column]) for name, column in stored.items()} | {
            "changed_at": changed_at
        }
        latest = {name: np.zeros(len(alike.values), np.int64) for name in moments}
        for name, values in moments.items():
            np.maximum.at(latest[name], alike.places, values)
        first_at = np.full(len(alike.values), np.iinfo(np.int64).max)
        np.minimum.at(first_at, alike.places, moments["started_at"])
        runs, verified = pl.col("runs"), pl.col("verified")
        summaries = (
            alike.values.with_columns(**latest, first_at=first_at)
            .explode("release")
            .group_by("agent", "release", "contract")
            .agg(
                runs.sum(),
                (runs * verified).sum().alias("verified"),
                (runs * (verified.is_null() & pl.col("eligible"))).sum().alias("unknown"),
                *((runs * pl.col(name)).sum().alias(name) for name in ("false_success", "outdated", "eligible")),
                pl.col("started_at", "received_at", "changed_at").max().cast(pl.Datetime("us", "UTC")),
                (runs * pl.col("tool_error")).sum().alias("tool_error"),
                pl.col("first_at").min().cast(pl.Datetime("us", "UTC")),
                pl.col("revision").max(),
                hashes=pl.col("contract_hash").unique(),
            )
        )
        return summaries.sort(
            "started_at", "agent", "release", "contract", descending=[True, False, False, False], nulls_last=True
        ).to_dicts()


_cache = BackgroundCache[RunIndex](most=1)


def get(visit: PageRequest) -> Cached[RunIndex] | None:
    store = visit.service.store
    return _cache.get(store, versions(store, "runs", "scores", "outcomes"), lambda: RunIndex(store), visit.deadline)


def reading(visit: PageRequest, read: Callable[[RunIndex], T]) -> tuple[Cached[RunIndex], T] | None:
    """The index and what `read` makes of it, or None if the page has to wait for a new index."""
    if (listed := get(visit)) is None:
        return None
    try:
        return listed, read(listed.value)
    except FileNotFoundError:
        # An erasure deletes files at once, so an index that is being replaced may name some that are gone.
        if listed.current:
            raise
        return None


def _held(runs: pa.Table) -> pa.Table:
    started = pc.coalesce(
        pc.if_else(runs["clock_problem"].is_null(), runs["start_time"], None), runs["last_received_at"]
    )
    changes = {
        "start_time": started.cast(TIME),
        "release": pc.dictionary_encode(runs["release"].cast(TEXT).fill_null(NO_VALUE))
        if runs["release"].null_count
        else runs["release"],
        "is_partial": pc.equal(runs["evidence"], "partial"),
    }
    return pa.table({name: runs[name] for name in (*_HELD, *agents.COLUMNS)} | changes)


def _microseconds(times: pa.ChunkedArray) -> np.ndarray:
    found: np.ndarray = times.cast(pa.int64()).fill_null(0).to_numpy()
    return found
