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
    latest, stray = np.zeros(len(runs), np.int64), 0
    for found in _matched(store, runs.with_row_index("run")):
        own = found.drop_nulls("run")
        np.maximum.at(latest, own["run"].to_numpy(), own["received"].to_numpy())
        stray = max(stray, found.filter(pl.col("run").is_null())["received"].to_numpy().max(initial=0))
    return latest, int(stray)


def _matched(store: Store, runs: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """`received` and `run`, which is NULL for an outcome of no stored run."""
    stored = NumberedRows(store["outcomes"], list(store["outcomes"].snapshot().files.values()))
    pieces = stored.slices(["outcome_id", "run_id", "for_release", "observed_at", "received_at"], ["for_release"])
    outcomes = pl.concat(_narrowed(rows).with_row_index("number", start) for start, rows in pieces)
    if outcomes["outcome"].n_unique() < len(outcomes):
        outcomes = outcomes.sort("received", maintain_order=True).unique("outcome", keep="first")
    has_namesakes = runs["given_id"].n_unique() < len(runs)
    named = runs.with_columns(is_sole=pl.col("given_id").is_unique() if has_namesakes else True)
    named = named.unique("given_id") if has_namesakes else named
    found = outcomes.join(named.drop("id"), on="given_id", how="left")
    belongs = (
        pl.col("is_sole")
        & (pl.col("seen") >= pl.col("began"))
        & pl.col("wanted").fill_null(pl.col("release")).eq_missing(pl.col("release"))
    )
    is_plain = (belongs | (pl.col("run").is_null() & pl.col("is_whole_id"))).fill_null(False)
    yield found.select("run", "received").filter(found.select(is_plain).to_series())
    if len(others := found.select(pl.col("number").filter(~is_plain).sort()).to_series()):
        matched = matching.fetch(store, _MATCHED, stored.take(others.to_numpy(), OUTCOMES.names))
        searched = pl.DataFrame(matched).select("received", id=hashed("run_id"))
        yield searched.join(runs.select("id", "run"), on="id", how="left")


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
