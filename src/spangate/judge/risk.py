"""Which runs most deserve a second look, by a judge or by a person. Pure: tables in, tables out."""

from collections.abc import Iterator
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract.kinds.kind import named
from spangate.contract.model import Contract
from spangate.core import duck

RUN_COLUMNS = ["run_id", "agent", "start_time", "evidence"]
SCORED_COLUMNS = [
    *("run_id", "start_time", "claimed", "verified"),
    *("first_rule", "undecided", "broken_blocker", "boundary_attempted"),
]
STEP_COLUMNS = ["run_id", "step", "kind", "name", "status"]


def outline(contract: Contract, runs: pa.Table, steps: pa.Table) -> pa.Table:
    values, db = duck.Parameters(), duck.scratch()
    db.register("runs", runs)
    db.register("steps", steps)
    mutates = named(contract.mutating_tools, values)
    return duck.fetch(db, duck.load(__package__, "outline.sql").format(mutates=mutates), values)


def rank(scored: pa.Table, outlines: pa.Table, verdicts: pl.DataFrame, labels: pl.DataFrame) -> pl.DataFrame:
    """`risk` counts a run's kinds of signal: a high-impact action, a new path, and evaluators that disagree."""
    split = labels.filter(pl.col("passed").n_unique().over("run_id", "judge") > 1).select("run_id")
    db = duck.scratch()
    tables = {"scored": scored, "outlines": outlines, "verdicts": verdicts.to_arrow(), "contested": split.to_arrow()}
    for name, rows in tables.items():
        db.register(name, rows)
    return pl.DataFrame(duck.fetch(db, duck.load(__package__, "risk.sql")))


def reasons(run: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each signal of a ranked run: its kind, and a sentence."""
    if run["false_claim"]:
        yield "disagreement", "It claimed success, and a state check failed."
    if run["lucky"]:
        yield "disagreement", "Its state checks passed, and it broke a rule."
    for judge in run["disputed_judges"]:
        yield "disagreement", f"The judge {judge} disagrees with the rules and state checks."
    if run["contested"]:
        yield "disagreement", "Its reviewers disagree."
    if run["overstepped"]:
        yield "high impact", "It broke a blocker or an authorization rule."
    if run["impact"] is not None:
        yield "high impact", f"It called {run['impact']}."
    if run["novel"]:
        yield "new path", "No earlier run took this path through the tools."
