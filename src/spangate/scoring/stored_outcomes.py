"""The outcomes of every run of a store. Matching them is slow, so it is cached, and redone only where it may differ.

An outcome can only be matched with runs that share its address: its run id, or else one entry of its key. So a run's
stamp is a hash of the outcomes and the other runs at each of its addresses.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.lazy import cached_property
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
# An address is a place in a table, with the ids in the first half and the keys in the second. Two that happen to share
# one only make each other's runs be matched again.
_ID_BITS = 21
_ADDRESSES = 2 << _ID_BITS


class StoredOutcomes:
    def __init__(
        self, store: Store, runs: NumberedRows, outcomes: NumberedRows, versions: np.ndarray, ids: np.ndarray
    ) -> None:
        """`versions` has one for each run, and `ids` the `id_addresses` of the ids that they were given."""
        self._store, self._runs, self._outcomes, self._versions = store, runs, outcomes, versions
        self._of_outcomes, contents, arrivals, by_key = _read(outcomes)
        rows, addresses = np.arange(runs.count, dtype=np.uint32), ids
        if len(by_key):
            self._of_outcomes[by_key], keyed, theirs = _key_addresses(runs, outcomes.take(by_key, ["key"])[0])
            rows, addresses = np.append(rows, keyed), np.append(addresses, theirs)
        is_used = _among(addresses, self._of_outcomes)
        # A run and an address, for each address of a run that has an outcome.
        self._rows, self._addresses = rows[is_used], addresses[is_used]
        totals = _gathered(np.add, _ADDRESSES, self._of_outcomes, contents)
        np.add.at(totals, self._addresses, versions[self._rows])
        stamps = _gathered(np.add, runs.count, self._rows, pl.Series(totals[self._addresses]).hash().to_numpy())
        latest = _gathered(np.maximum, _ADDRESSES, self._of_outcomes, arrivals)[self._addresses]
        # When the last outcome that may be each run's arrived, in microseconds.
        self.arrivals = _gathered(np.maximum, runs.count, self._rows, latest)
        self._reported = np.flatnonzero(self.arrivals)
        self._stamps = (stamps + versions)[self._reported]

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
        unclaimed = self._of_outcomes[~_among(self._of_outcomes, self._addresses)]
        addresses = np.append(unclaimed, self._addresses_of(suspects))
        outcomes, runs = self._at(addresses if len(required) else addresses[:0])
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
        suspects = self._rows[_among(self._addresses, strays.to_numpy())]
        run_ids = runs["run_id"].take(np.searchsorted(runs["row"].to_numpy(), numbers))
        return {"checks": checks_of(run_ids, counted), "has_strays": np.isin(numbers, suspects)}

    def _addresses_of(self, numbers: np.ndarray) -> np.ndarray:
        found: np.ndarray = self._addresses[_among(self._rows, numbers, self._runs.count)]
        return found

    def _at(self, addresses: np.ndarray) -> tuple[pa.Table, pa.Table]:
        """All the outcomes at some addresses, and all the runs that they could mean."""
        theirs = np.flatnonzero(_among(self._of_outcomes, addresses))
        rows = np.unique(self._rows[_among(self._addresses, addresses)])
        outcomes = self._outcomes.take(theirs, matching.OUTCOME_COLUMNS)
        runs = self._runs.take(rows, matching.RUN_COLUMNS)
        return outcomes.append_column("address_hash", [self._of_outcomes[theirs]]), runs.append_column("row", [rows])


def id_addresses(ids: pa.ChunkedArray) -> np.ndarray:
    """All the executions of an id have one address. See trajectory/executions.py for their names."""
    names = pl.Series(ids)
    if names.str.contains("~", literal=True).any():
        names = names.str.replace(r"(~[0-9a-f]+)+$", "")
    return _address(names.hash())


def _address(hashes: pl.Series) -> np.ndarray:
    return np.array(hashes.to_numpy() >> np.uint64(64 - _ID_BITS), np.uint32)


def _read(outcomes: NumberedRows) -> list[np.ndarray]:
    """Each outcome's address by id, a hash of it and its arrival; and the numbers of those without an id."""
    pieces = [
        (
            id_addresses(rows["run_id"]),
            result_cache.hashes(rows.drop_columns("run_id")),
            rows["received_at"].cast(pa.int64()).fill_null(1).to_numpy(),
            start + np.flatnonzero(rows["run_id"].is_null().to_numpy()),
        )
        for start, rows in outcomes.slices(["run_id", "outcome_id", "received_at"])
    ]
    return [np.concatenate(each) for each in zip(*pieces, strict=True)]


def _key_addresses(runs: NumberedRows, keys: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The address of each of some outcomes' keys; and the numbers of the runs that have one, with that address.

    A run must have every entry of a key, so any one will do. The rarest involves the fewest other runs.
    """

    def entries(column: pa.ChunkedArray, start: int = 0) -> pl.DataFrame:
        texts, owners = lookup.keys_of(column)
        return pl.DataFrame({"row": (owners + start).astype(np.uint32), "entry": pl.Series(texts).hash()})

    of_runs, asked = pl.concat(entries(rows[0], start) for start, rows in runs.slices(["keys"])), entries(keys)
    if len(asked) > len(keys):
        counted = asked.join(of_runs.group_by("entry").len(), "entry", "left").fill_null(0)
        asked = counted.sort("len", "entry").unique("row", keep="first")
    addresses, first = np.zeros(len(keys), np.uint32), np.uint32(1 << _ID_BITS)
    addresses[asked["row"].to_numpy()] = _address(asked["entry"])
    of_runs = of_runs.filter(pl.col("entry").is_in(asked["entry"].implode()))
    return addresses + first, of_runs["row"].to_numpy(), _address(of_runs["entry"]) + first


def _among(values: np.ndarray, wanted: np.ndarray, size: int = _ADDRESSES) -> np.ndarray:
    """As `np.isin`, for numbers below `size`."""
    is_wanted = np.zeros(size, bool)
    is_wanted[wanted] = True
    found: np.ndarray = is_wanted[values]
    return found


def _gathered(combine: np.ufunc, size: int, places: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each place below `size`, its values combined, or 0."""
    totals = np.zeros(size, values.dtype)
    combine.at(totals, places, values)
    return totals
