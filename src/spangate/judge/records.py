"""The stored verdicts and labels."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.errors import SpangateError
from spangate.judge import prompt
from spangate.judge.prompt import Transcript
from spangate.store import lookup
from spangate.store.store import Store


def append(store: Store, table: str, rows: Sequence[dict[str, Any]]) -> None:
    """Redacted, and without the rows of a run that has been erased since it was read."""
    if not store.writable:
        raise SpangateError(f"{store.location} is read-only")
    if not rows:
        return
    cleaned = [
        {k: v.encode(errors="replace").decode() if isinstance(v, str) else v for k, v in r.items()} for r in rows
    ]
    redacted = store.redactor.rows(table, pa.Table.from_pylist(cleaned, store[table].schema))
    with store.lock("derive"):
        present = store.lookup("runs", "run_id").rows(redacted["run_id"], ["run_id"])
        store[table].append(lookup.having(redacted, "run_id", present["run_id"]))


def transcripts(store: Store, run_ids: lookup.Keys) -> Iterator[Transcript]:
    """Of those that are stored, a part at a time."""
    for name, runs in store.lookup("runs", "run_id").by_file(run_ids, prompt.RUN_COLUMNS).items():
        steps = store.lookup("steps", "run_id").rows(runs["run_id"], prompt.STEP_COLUMNS, [name])
        yield from prompt.transcripts(runs, steps)


def latest(labels: pa.Table) -> pl.DataFrame:
    """Each reviewer's last word on each run and question. With no opinion, it can still hold a note."""
    ordered = pl.DataFrame(labels).sort("labelled_at", maintain_order=True)
    return ordered.unique(["run_id", "judge", "reviewer"], keep="last", maintain_order=True)


def standing(labels: pa.Table) -> pl.DataFrame:
    """Each reviewer's latest label on each run and question, unless it withdraws the earlier."""
    return latest(labels).drop_nulls("passed")


def labels_for(store: Store, judge: str) -> pl.DataFrame:
    return standing(store.lookup("labels", "judge").rows([judge]))


def latest_verdicts(store: Store, run_ids: lookup.Keys, hashes: Mapping[str, str]) -> pl.DataFrame:
    """`run_id, judge, passed` from the judges with these names and hashes. Fit for ordering runs, not for a gate."""
    rows = pl.DataFrame(
        store.lookup("verdicts", "run_id").rows(run_ids, ["run_id", "judge_hash", "judged_at", "passed"])
    )
    names = pl.DataFrame(
        {"judge": list(hashes), "judge_hash": list(hashes.values())}, dict.fromkeys(("judge", "judge_hash"), pl.String)
    )
    known = rows.drop_nulls("passed").join(names, "judge_hash").sort("judged_at")
    return known.unique(["run_id", "judge"], keep="last").select("run_id", "judge", "passed")


class Verdicts:
    """What one rubric and model have said, by the hash of the content that they said it about.

    A model's name can be an alias that moves. Only the verdicts of the model that answered last count.
    """

    def __init__(self, store: Store, judge_hash: str) -> None:
        self._store = store
        rows = pl.DataFrame(store.lookup("verdicts", "judge_hash").rows([judge_hash])).drop_nulls("passed")
        self.served_model: str | None = rows.sort("judged_at")["served_model"][-1] if len(rows) else None
        self._rows = rows.filter(pl.col("served_model").eq_missing(self.served_model))
        # Should the same content have been judged twice, a failure wins.
        first = self._rows.with_row_index().sort("passed", "judged_at").unique("content_hash", keep="first")
        self._places = dict(first.select("content_hash", "index").iter_rows())

    def on(self, transcript: Transcript) -> dict[str, Any] | None:
        place = None if transcript.obstacle else self._places.get(transcript.hash)
        return None if place is None else self._rows.row(place, named=True)

    def current(self, run_ids: pl.Series) -> dict[str, bool]:
        """Whether each run passed, for those that have a verdict of their own on their content as it is now."""
        return {transcript.run_id: passed for transcript, passed in self.on_runs(run_ids)}

    def on_runs(self, run_ids: pl.Series) -> Iterator[tuple[Transcript, bool]]:
        own = self._rows.filter(pl.col("run_id").is_in(run_ids.implode()))
        judged = set(own.select("run_id", "content_hash").iter_rows())
        for each in transcripts(self._store, own["run_id"].to_list()):
            if (each.run_id, each.hash) in judged and (row := self.on(each)):
                yield each, row["passed"]
