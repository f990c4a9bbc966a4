"""When each run's last outcome came, which shows whether its score and its release's decision are still current.

store/outcomes.sql says which run an outcome belongs to, and takes seconds on a million. Most outcomes need none of its
cases: they name an id that one run has, or that none has. Only the others go through it.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.scoring import matching
from spangate.scoring.numbered_rows import NumberedRows
from spangate.store.result_cache import positions
from spangate.store.schemas import OUTCOMES
from spangate.store.store import Store

# What `described` reads.
RUN_COLUMNS = ["run_id", "given_run_id", "release", "start_time", "last_received_at"]
_YEAR_2000_US = 946_684_800 * 10**6
_MATCHED = "SELECT run_id, epoch_us(max(received_at)) AS received FROM stored_matched_outcomes GROUP BY run_id"


def hashed(column: str) -> pl.Expr:
    """Joins on these numbers take a fraction of the time and memory of joins on text. NULL stays NULL."""
    return pl.when(pl.col(column).is_not_null()).then(pl.col(column).cast(pl.String).hash())


def described(runs: pa.Table) -> pl.DataFrame:
    """What `of_runs` needs to know of some runs."""
    start, arrival = pl.col("start_time").cast(pl.Int64), pl.col("last_received_at").cast(pl.Int64)
    return pl.DataFrame(runs.select(RUN_COLUMNS)).select(
        id=hashed("run_id"),
        given_id=pl.coalesce("given_run_id", "run_id").hash(),
        release=hashed("release"),
        began=pl.when(start >= _YEAR_2000_US).then(pl.min_horizontal(start, arrival)).otherwise(arrival),
    )


def of_runs(store: Store, runs: pl.DataFrame) -> tuple[np.ndarray, int]:
    """For each of the `described` runs, and for the outcomes of no run, the last arrival in microseconds, or 0."""
    # The strays have the last place, since -1 is what `positions` gives for them.
    latest = np.zeros(len(runs) + 1, np.int64)
    for owners, received in _matched(store, runs):
        np.maximum.at(latest, owners, received)
    return latest[:-1], int(latest[-1])


def _matched(store: Store, runs: pl.DataFrame) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For some outcomes at a time, the number of each one's run or else -1, and when it arrived."""
    stored = NumberedRows(store["outcomes"], list(store["outcomes"].snapshot().files.values()))
    pieces = stored.slices(["outcome_id", "run_id", "for_release", "observed_at", "received_at"], ["for_release"])
    outcomes = pl.concat(_narrowed(rows).with_row_index("number", start) for start, rows in pieces)
    if _has_repeats(outcomes["outcome"]):
        # An outcome that was sent again counts from its first arrival.
        outcomes = outcomes.filter(pl.col("received") == pl.col("received").min().over("outcome"))
    owners = positions(outcomes["given_id"].fill_null(0).to_numpy(), runs["given_id"].to_numpy())
    is_sole = pl.col("given_id").is_unique() if _has_repeats(runs["given_id"]) else pl.lit(True)
    named = runs.select("began", "release", is_sole=is_sole).select(
        pl.all().gather(pl.Series(owners).replace(-1, None))
    )
    is_its_release = pl.col("wanted").is_null() | (pl.col("wanted") == pl.col("release"))
    belongs = pl.col("is_sole") & (pl.col("seen") >= pl.col("began")) & is_its_release
    is_stray = pl.col("is_sole").is_null() & pl.col("is_whole_id")
    is_plain = outcomes.hstack(named).select((belongs | is_stray).fill_null(False)).to_series().to_numpy()
    yield owners[is_plain], outcomes["received"].to_numpy()[is_plain]
    if not is_plain.all():
        others = stored.take(outcomes["number"].to_numpy()[~is_plain], OUTCOMES.names)
        found = pl.DataFrame(matching.fetch(store, _MATCHED, others)).with_columns(hashed("run_id").fill_null(0))
        yield positions(found["run_id"].to_numpy(), runs["id"].to_numpy()), found["received"].to_numpy()


def _has_repeats(hashes: pl.Series) -> bool:
    ordered = np.sort(hashes.to_numpy())
    return bool((ordered[1:] == ordered[:-1]).any())


def _narrowed(outcomes: pa.Table) -> pl.DataFrame:
    return pl.DataFrame(outcomes).select(
        outcome=pl.col("outcome_id").hash(),
        given_id=hashed("run_id"),
        # An id with a tilde may name one execution of another id.
        is_whole_id=~pl.col("run_id").str.contains("~", literal=True),
        wanted=hashed("for_release"),
        seen=pl.min_horizontal("observed_at", "received_at").cast(pl.Int64),
        received=pl.col("received_at").cast(pl.Int64),
    )
