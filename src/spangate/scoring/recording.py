"""Write scorings to the public `scores` and `findings` tables.

Readers take each run's latest `scored_at`. That is the moment as of which the scoring read the store, and not when it
was written, so a slow scoring of older data never hides a newer one.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import clock
from spangate.ingest.otlp.schema import TIME
from spangate.scoring import scored
from spangate.scoring.evaluator import EVALUATOR_VERSION
from spangate.scoring.run_table import RunTable
from spangate.store import lookup, result_cache
from spangate.store.store import Store
from spangate.store.table import File, Snapshot

_VERDICTS = ["verified", "claimed", "false_success", "passed", "rules_held", "eligible"]
_ORDER = ["scored_at", "inputs_version", "digest"]
# More runs than this are found by reading the whole table, instead of by its index.
_FEW_RUNS = 5000
_SLICE_ROWS = 100_000


@dataclass(frozen=True)
class AsOf:
    """The runs and the outcomes as they both were at one moment, in microseconds."""

    runs: Snapshot
    outcomes: Snapshot
    moment: int
    # The mark that an erasure or a rebuild last left on `runs`.
    withdrawn: int

    @classmethod
    def now(cls, store: Store) -> "AsOf":
        withdrawn = store["runs"].mark("withdrawn")
        seen = store["runs"].snapshot(), store["outcomes"].snapshot()
        while True:
            moment, again = clock.now_us(), (store["runs"].snapshot(), store["outcomes"].snapshot())
            if [each.version for each in again] == [each.version for each in seen]:
                return cls(*seen, moment, withdrawn)
            seen = again

    @property
    def version(self) -> int:
        """Orders scorings where the clocks of their machines disagree."""
        return self.runs.version + self.outcomes.version


class Recording:
    """Collects scorings of different runs, and stores them with one commit to each table."""

    def __init__(self, store: Store, contract: Contract, as_of: AsOf) -> None:
        self._store, self._contract, self._as_of = store, contract, as_of
        self._files: dict[str, list[File]] = {"findings": [], "scores": []}

    def add(self, runs: RunTable, findings: Callable[[], pa.Table], arrivals: np.ndarray | None = None) -> None:
        """With `arrivals`, the time of each run's last outcome, a run is left out if its stored scoring is current."""
        if runs.num_rows == 0:
            return
        digests, earlier = self._digests(runs), self._latest(runs["run_id"])
        # A store that was restored from a backup can have scorings of versions that it has yet to reach.
        is_newer = pl.col("inputs_version").is_between(self._as_of.version + 1, AsOf.now(self._store).version)
        if arrivals is not None:
            is_newer |= (pl.col("digest") == digests) & (pl.col("scored_at") >= arrivals)
        rows = np.flatnonzero(~earlier.select(is_newer.fill_null(False)).to_series().to_numpy())
        if len(rows) == 0:
            return
        moments = np.maximum(earlier["scored_at"].fill_null(0).to_numpy() + 1, self._as_of.moment)
        with self._drafting():
            if (found := findings()).num_rows:
                owners = pc.index_in(found["run_id"], value_set=runs["run_id"].take(rows).combine_chunks())
                at = pa.array(moments[rows], TIME).take(owners.drop_null())
                self._write("findings", [found.filter(owners.is_valid()).append_column("scored_at", at)])
            self._write("scores", self._scores(runs, rows, moments, digests))

    def commit(self, marks: Mapping[str, int] | None = None) -> None:
        """Findings go first: they count only once the scores of the same moment are there."""
        if self._store["runs"].mark("withdrawn") != self._as_of.withdrawn:
            self._drop_erased()
        with self._drafting():
            if self._files["findings"]:
                self._store["findings"].commit(self._files["findings"])
            if self._files["scores"]:
                self._store["scores"].commit(self._files["scores"], marks=marks)
        self._files = {"findings": [], "scores": []}

    @contextmanager
    def _drafting(self) -> Iterator[None]:
        files = self._files
        with self._store["findings"].drafting(files["findings"]), self._store["scores"].drafting(files["scores"]):
            yield

    def _drop_erased(self) -> None:
        """Keep only the rows of runs that are still stored. Another execution may have taken an erased run's name."""
        keys, kept = ["run_id", "last_received_at"], []
        for file in self._files["scores"]:
            rows = self._store["scores"].read(file.name, keys)
            stored = self._store.lookup("runs", "run_id").rows(rows["run_id"], keys)
            kept += rows.join(stored, keys, join_type="left semi")["run_id"].chunks
        for name, files in self._files.items():
            table, ids = self._store[name], pa.chunked_array(kept, pa.string())
            copies = [table.write(lookup.having(rows, "run_id", ids) for rows in table.stream(f.name)) for f in files]
            for file in (*files, *(copy for copy in copies if not copy.rows)):
                table.delete(file.name)
            files[:] = [copy for copy in copies if copy.rows]

    def _digests(self, runs: RunTable) -> np.ndarray:
        """They differ if anything that is recorded of a run may."""
        (lists,) = runs.compute(["hash(violated, undecided, crashed)"])
        known = pl.DataFrame(runs.select(["stamp", *_VERDICTS])).with_columns(
            lists=pl.Series(lists.expanded()), contract=pl.lit(int(self._contract.hash[:15], 16) + EVALUATOR_VERSION)
        )
        return result_cache.hashes(known).view(np.int64)

    def _latest(self, run_ids: pa.ChunkedArray) -> pl.DataFrame:
        """The latest stored scoring of each run under the contract's name, with zeros where there is none."""
        wanted, latest = pl.Series(run_ids).hash().to_numpy(), np.zeros((len(_ORDER), len(run_ids)), np.int64)
        for rows in self._stored(run_ids, latest[0]):
            own = pl.DataFrame(rows).filter(contract=self._contract.name)
            places = result_cache.positions(own["run_id"].hash().to_numpy(), wanted)
            found = own.select(pl.col(_ORDER).cast(pl.Int64).fill_null(0)).filter(places >= 0)
            places, moments = places[places >= 0], found["scored_at"].to_numpy()
            np.maximum.at(latest[0], places, moments)
            is_latest = latest[0][places] == moments
            for values, name in zip(latest[1:], _ORDER[1:], strict=True):
                values[places[is_latest]] = found[name].to_numpy()[is_latest]
        return pl.DataFrame(dict(zip(_ORDER, latest, strict=True)))

    def _stored(self, run_ids: pa.ChunkedArray, latest: np.ndarray) -> Iterator[pa.Table]:
        """Stored scores that include each run's latest. The caller keeps the time of each one's so far in `latest`."""
        table, columns = self._store["scores"], ["run_id", "contract", *_ORDER]
        if len(run_ids) <= _FEW_RUNS:
            yield self._store.lookup("scores", "run_id").rows(run_ids, columns)
            return
        times = ((pc.max(table.read(name, ["scored_at"])[0]).value or 0, name) for name in table.snapshot().files)
        for _, name in takewhile(lambda file: file[0] > latest.min(), sorted(times, reverse=True)):
            yield from table.stream(name, columns)

    def _scores(self, runs: RunTable, rows: np.ndarray, moments: np.ndarray, digests: np.ndarray) -> Iterator[pa.Table]:
        columns = runs.load(["run_id", "last_received_at", *_VERDICTS])
        columns["required_checks"] = scored.required_checks(self._contract, runs["task_family"])
        for start in range(0, len(rows), _SLICE_ROWS):
            some = rows[start : start + _SLICE_ROWS]
            own = {name: column.values.take(column.places(some)) for name, column in columns.items()}
            yield pa.table(own | {"scored_at": pa.array(moments[some], TIME), "digest": digests[some]})

    def _write(self, name: str, pieces: Iterable[pa.Table]) -> None:
        table, contract = self._store[name], self._contract
        same = {
            "contract": contract.name,
            "contract_hash": contract.hash,
            "contract_version": contract.version,
            "evaluator_version": EVALUATOR_VERSION,
            "inputs_version": self._as_of.version,
        }

        def whole(rows: pa.Table) -> pa.Table:
            fields = table.schema
            columns = [
                pa.repeat(pa.scalar(same[f.name], f.type), len(rows)) if f.name in same else rows[f.name]
                for f in fields
            ]
            return pa.table(columns, schema=fields)

        if (file := table.write(map(whole, pieces))).rows:
            self._files[name].append(file)
        else:
            table.delete(file.name)
