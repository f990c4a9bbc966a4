"""Every run with its stored verdicts, in memory. Figures and lists of runs both come from it, so they agree."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.core import duck
from spangate.scoring.sample import NO_VALUE
from spangate.server.web.background_cache import BackgroundCache, Cached, versions
from spangate.server.web.page_request import PageRequest
from spangate.store import views
from spangate.store.store import Store

Json = dict[str, Any]
# As in a gate, a run whose traces name several releases counts for each of them.
_RELEASES = """
    SELECT
        release, contract, count(*) AS runs, countif(verified IS true)::BIGINT AS verified,
        countif(verified IS NULL)::BIGINT AS unknown, countif(false_success IS true)::BIGINT AS false_success,
        countif(outdated)::BIGINT AS outdated,
        max(start_time) AS started_at, max(last_received_at) AS received_at, max(changed_at) AS changed_at,
        max(revision) AS revision, list(DISTINCT contract_hash) AS hashes
    FROM (
        FROM listed
        UNION ALL
        SELECT * REPLACE (unnest(list_filter(list_distinct(map_values(releases)), lambda x: x <> release)) AS release)
        FROM listed
        WHERE cardinality(releases) > 1
    )
    GROUP BY release, contract
    ORDER BY started_at DESC, release, contract
"""
_WHOLE = """
    SELECT
        (SELECT count(DISTINCT run_id) FROM listed WHERE evidence = 'partial'),
        greatest(
            (SELECT max(last_received_at) FROM listed WHERE NOT has_top_span),
            (SELECT max(outcome_at) FROM reported ANTI JOIN listed USING (run_id))
        )
"""
_REPORTED = "CREATE TABLE reported AS SELECT run_id, max(received_at) AS outcome_at FROM outcome_history GROUP BY 1"
_RULES = "SELECT contract, rule_id, arg_max(severity, scored_at) FROM stored_findings GROUP BY ALL ORDER BY ALL"


@dataclass(frozen=True)
class RunIndex:
    runs: pa.Table
    # Its rows' places, the newest run's first.
    order: np.ndarray
    # A summary for each release and contract, the latest first. Runs without a score have no contract.
    releases: list[Json]
    # For each contract, the severity of each rule that has a finding.
    rules: dict[str, dict[str, str]]
    partial_runs: int
    # When the last outcome without a run came, or the last span of a run without its top one.
    stray_at: datetime | None

    def places(self, condition: str, values: duck.Parameters) -> np.ndarray:
        """Which rows meet a condition, the newest run's first."""
        met = np.zeros(len(self.runs), bool)
        met[_select(self.runs, "place", condition, values)[0].to_numpy()] = True
        return np.compress(met[self.order], self.order)

    def count_runs(self, condition: str, values: duck.Parameters) -> int:
        """Fewer than the rows, where several contracts have scored a run."""
        return int(_select(self.runs, "count(DISTINCT run_id)", condition, values)[0][0].as_py())

    def at(self, places: np.ndarray, columns: str) -> pa.Table:
        """A few rows. Slices, since `take` would first join every column's chunks."""
        return _select(pa.concat_tables([self.runs[:0], *(self.runs.slice(place, 1) for place in places)]), columns)

    def of_release(self, release: str) -> list[Json]:
        return [each for each in self.releases if each["release"] == release]


_cache = BackgroundCache[RunIndex](most=1)


def get(visit: PageRequest) -> Cached[RunIndex] | None:
    store = visit.service.store
    return _cache.get(store, versions(store, "runs", "scores", "outcomes"), lambda: read(store), visit.deadline)


def read(store: Store) -> RunIndex:
    with duck.connect() as db:
        views.attach(db, store)
        db.execute(_REPORTED)
        runs = db.sql(duck.load(__package__, "run_index.sql"), params={"no_value": NO_VALUE}).to_arrow_table(1 << 16)
        db.register("listed", runs)
        rules: dict[str, dict[str, str]] = {}
        for contract, rule, severity in db.sql(_RULES).fetchall():
            rules.setdefault(contract, {})[rule] = severity
        partial, stray_at = (column[0].as_py() for column in duck.fetch(db, _WHOLE).columns)
        releases = duck.fetch(db, _RELEASES).to_pylist()
    keys = pl.DataFrame(runs.select(["start_time", "run_id", "contract"]))
    order = keys.select(pl.arg_sort_by(keys.columns, descending=[True, False, False])).to_series().to_numpy()
    return RunIndex(runs.append_column("place", [np.arange(len(runs))]), order, releases, rules, partial, stray_at)


def _select(runs: pa.Table, columns: str, condition: str = "true", values: duck.Parameters | None = None) -> pa.Table:
    with duck.scratch() as db:
        db.register("listed", runs)
        return duck.fetch(db, f"SELECT {columns} FROM listed WHERE {condition}", values)
