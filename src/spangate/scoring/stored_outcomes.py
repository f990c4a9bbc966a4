"""The outcomes of every run of a store. Matching them is slow, so it is cached, and redone only where it may differ.

An outcome can only be matched with runs that share its address: its run id, or else one entry of its key. So a run's
stamp is a hash of the outcomes and the other runs at each of its addresses.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.scoring import matching, result_keys
from spangate.scoring.numbered_rows import NumberedRows
from spangate.scoring.scored import checks_of
from spangate.scoring.selection import Selection
from spangate.store import lookup, result_cache
from spangate.store.result_cache import CachedRows
from spangate.store.store import Store

_GROUP = "outcomes"
# `has_strays`: an outcome at one of the run's addresses counts for no stored run.
_SCHEMA = pa.schema({"checks": pa.string(), "has_strays": pa.bool_()})
_RUNS_AT_ONCE = 50_000


class StoredOutcomes:
    def __init__(self, store: Store, runs: NumberedRows, outcomes: NumberedRows, versions: np.ndarray) -> None:
        """`versions` has one for each run."""
        self._store, self._runs, self._outcomes, self._versions = store, runs, outcomes, versions
        reported, self._of_runs = _addresses(runs, outcomes)
        self._of_outcomes = reported["address"].to_numpy()
        totals = reported.group_by("address").agg(pl.col("content").sum(), pl.col("received_at").max())
        shared = self._of_runs.with_columns(version=versions[self._of_runs["row"].to_numpy()]).join(totals, "address")
        self._unclaimed = totals.join(shared, "address", "anti")["address"] if len(shared) else totals["address"]
        rows, stamps = shared["row"].to_numpy(), versions.copy()
        np.add.at(stamps, rows, result_cache.hashes(shared.select("content", pl.col("version").sum().over("address"))))
        # When the last outcome that may be each run's arrived, in microseconds.
        self.arrivals = np.zeros(runs.count, np.int64)
        np.maximum.at(self.arrivals, rows, shared["received_at"].to_numpy())
        self._reported = np.flatnonzero(self.arrivals)
        self._stamps = stamps[self._reported]

    def checks(self, numbers: np.ndarray) -> pa.ChunkedArray:
        """As `scored.checks_of`, for the runs with these numbers."""
        places = np.full(self._runs.count, -1, np.int32)
        places[self._reported] = np.arange(len(self._reported))
        own = places[numbers]
        return self._matched["checks"].unify_dictionaries().take(pa.array(own, mask=own < 0))

    def lost(self, contract: Contract, selection: Selection, rootless: pa.Table) -> pa.Table:
        """The rows of lost.sql. `rootless` has the runs without a top span."""
        required = pa.array(contract.outcome.required_anywhere, pa.string())
        suspects = self._reported[self._matched["has_strays"].to_numpy()]
        addresses = pl.concat([self._unclaimed, self._addresses_of(suspects)])
        outcomes, runs = self._at(addresses if len(required) else addresses.clear())
        with duck.scratch() as db:
            db.register("outcomes", matching.counted(lookup.having(outcomes, "check_name", required), runs))
            db.register("runs", runs)
            db.register("rootless", rootless)
            period = {"since": selection.since, "until": selection.until}
            return db.sql(duck.load(__package__, "lost.sql"), params=period).to_arrow_table()

    @cached_property
    def _matched(self) -> pa.Table:
        if len(self._reported) == 0:
            return _SCHEMA.empty_table()
        cached = CachedRows(self._store.results, result_keys.of_outcomes(), [_GROUP], self._stamps, 0, self._fill)
        return cached.read(_SCHEMA.names, ["checks"])

    def _fill(self, missing: np.ndarray, _groups: Sequence[str]) -> Iterator[bytes]:
        wanted, stamps = self._reported[missing], self._stamps[missing]
        for start in range(0, len(wanted), _RUNS_AT_ONCE):
            some = slice(start, start + _RUNS_AT_ONCE)
            keys = {"stamp": stamps[some], "version": self._versions[wanted[some]]}
            data = result_cache.encode(pa.table(self._match(wanted[some]) | keys), {_GROUP: _SCHEMA}, 0)
            if not self._store.results.add(result_keys.of_outcomes(), data):
                yield data

    def _match(self, numbers: np.ndarray) -> dict[str, object]:
        outcomes, runs = self._at(self._addresses_of(numbers))
        counted = matching.counted(outcomes, runs, ["address_hash"])
        strays = counted.filter(~lookup.among(counted, "run_id", runs["run_id"]))["address_hash"]
        suspects = self._of_runs.filter(pl.col("address").is_in(pl.Series(strays).implode()))["row"].to_numpy()
        run_ids = runs["run_id"].take(np.searchsorted(runs["row"].to_numpy(), numbers))
        return {"checks": checks_of(run_ids, counted), "has_strays": np.isin(numbers, suspects)}

    def _addresses_of(self, numbers: np.ndarray) -> pl.Series:
        chosen = np.zeros(self._runs.count, bool)
        chosen[numbers] = True
        return self._of_runs["address"].filter(chosen[self._of_runs["row"].to_numpy()])

    def _at(self, addresses: pl.Series) -> tuple[pa.Table, pa.Table]:
        """All the outcomes at some addresses, and all the runs that they could mean."""
        theirs = np.flatnonzero(pl.Series(self._of_outcomes).is_in(addresses.implode()).to_numpy())
        used = pl.Series(self._of_outcomes[theirs])
        rows = np.unique(self._of_runs.filter(pl.col("address").is_in(used.implode()))["row"].to_numpy())
        outcomes = self._outcomes.take(theirs, matching.OUTCOME_COLUMNS).append_column(
            "address_hash", [used.to_arrow()]
        )
        return outcomes, self._runs.take(rows, matching.RUN_COLUMNS).append_column("row", [rows])


def _addresses(runs: NumberedRows, outcomes: NumberedRows) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each outcome's `address`, `content` and `received_at`; and `row` and `address` for each address of each run."""
    pieces, keyed = [], []
    for start, rows in outcomes.slices(["run_id", "outcome_id", "received_at"]):
        arrived = rows["received_at"].cast(pa.int64()).fill_null(1).to_numpy()
        pieces.append(pl.DataFrame({"address": _of_ids(rows["run_id"]), "received_at": arrived}))
        pieces[-1] = pieces[-1].with_columns(content=result_cache.hashes(rows.drop_columns("run_id")))
        keyed.append(start + np.flatnonzero(rows["run_id"].is_null()))
    reported, by_key = pl.concat(pieces, rechunk=True), np.concatenate(keyed)
    found = [pl.DataFrame(schema={"row": pl.UInt32, "address": pl.UInt64})]
    for start, rows in runs.slices(["run_id", "given_run_id", *["keys"] * bool(len(by_key))]) if len(reported) else ():
        ids = _of_ids(pc.coalesce(rows["given_run_id"], rows["run_id"]))
        found.append(pl.DataFrame({"address": ids}).with_row_index("row", start))
        found += [_of_keys(rows["keys"], np.arange(start, start + rows.num_rows))] if len(by_key) else []
    of_runs = pl.concat(found, rechunk=True)
    if len(by_key):
        # A run must have every entry of the key, so any one will do. The rarest involves the fewest other runs.
        entries = _of_keys(outcomes.take(by_key, ["key"])[0], by_key)
        entries = entries.join(of_runs.group_by("address").len(), "address", "left").fill_null(0)
        rarest = entries.sort("len", "address").unique("row", keep="first").sort("row")
        reported = reported.with_columns(reported["address"].scatter(rarest["row"], rarest["address"]))
    return reported, of_runs


def _of_ids(ids: pa.ChunkedArray) -> pl.Series:
    """All the executions of an id have one address. See trajectory/executions.py for their names."""
    names = pl.Series(ids)
    if names.str.contains("~", literal=True).any():
        names = names.str.replace(r"(~[0-9a-f]+)+$", "")
    return names.hash(0)


def _of_keys(keys: pa.ChunkedArray, rows: np.ndarray) -> pl.DataFrame:
    entries, owners = lookup.keys_of(keys)
    return pl.DataFrame({"row": rows[owners].astype(np.uint32), "address": pl.Series(entries).hash(1)})
