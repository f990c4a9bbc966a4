"""Drop findings and scores that a later scoring has superseded."""

from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.maintenance import rewriting
from spangate.store import lookup
from spangate.store.store import Store

_KEY = ["contract", "contract_hash", "run_id", "scored_at"]


class Scorings:
    """Only a new score supersedes anything, so each file of scores is looked at once."""

    def __init__(self, store: Store, dry_run: bool = False) -> None:
        self._store, self._dry_run = store, dry_run
        self._seen: set[str] = set()

    def apply(self, frozen: Collection[str]) -> Iterator[Counter[str]]:
        """A scoring under one of the `frozen` contract hashes gives way only to one under the same."""
        scores = self._store["scores"]
        self._seen &= scores.snapshot().files.keys()
        for name in sorted(scores.snapshot().files.keys() - self._seen, reverse=True):
            for rows in scores.stream(name, _KEY):
                if self._dry_run:
                    yield Counter(superseded_scores=int(_superseded(rows, self._of(rows), frozen).sum()))
                    continue
                with self._store.lock("derive"):
                    known = self._of(rows)
                    # Scores go first, as a score without its findings would look clean.
                    dropped = [self._drop(table, known, frozen) for table in ("scores", "findings")]
                yield Counter(superseded_scores=dropped[0])
            self._seen.add(name)

    def _of(self, rows: pa.Table) -> pa.Table:
        return self._store.lookup("scores", "run_id").rows(rows["run_id"], _KEY)

    def _drop(self, table: str, known: pa.Table, frozen: Collection[str]) -> int:
        found = self._store.lookup(table, "run_id").by_file(lookup.distinct(known["run_id"]), _KEY)
        names = [name for name, rows in found.items() if _superseded(rows, known, frozen).any()]
        return rewriting.rewrite(self._store[table], names, lambda rows: rows.filter(~_superseded(rows, known, frozen)))


def _superseded(rows: pa.Table, scores: pa.Table, frozen: Collection[str]) -> np.ndarray:
    own, known = pl.DataFrame(rows.select(_KEY)), pl.DataFrame(scores)
    for name, key in (("latest", ["contract", "run_id"]), ("latest_alike", ["contract_hash", "run_id"])):
        own = own.join(
            known.group_by(key).agg(pl.col("scored_at").max().alias(name)), key, "left", maintain_order="left"
        )
    latest = pl.when(pl.col("contract_hash").is_in(list(frozen))).then("latest_alike").otherwise("latest")
    return own.select((pl.col("scored_at") < latest).fill_null(False)).to_series().to_numpy()
