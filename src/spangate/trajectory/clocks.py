"""Find the spans whose times cannot be true, so that they neither order a run's steps nor stretch the run."""

import numpy as np
import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.tree import STEP_ROLES, Tree

_MINUTE = 60 * 10**9
# Seconds, milliseconds or microseconds that are sent as nanoseconds all fall in 1970.
_YEAR_2000 = 946_684_800 * 10**9
# How far a span may end after its arrival before its clock is called fast, and before its time is no use at all.
_FAST, _IMPOSSIBLY_FAST = 5 * _MINUTE, 24 * 60 * _MINUTE
# How far a span may start before its parent starts, and after its parent ends.
_EARLY, _LATE = _MINUTE, 5 * _MINUTE

_START, _END, _ROLE = pl.col("start"), pl.col("end"), pl.col("role")
_AHEAD = pl.max_horizontal(_START, _END) - pl.col("received_at").dt.epoch("ns")
_ANCIENT = pl.min_horizontal(_START, _END) < _YEAR_2000
IMPOSSIBLE = (_ANCIENT | (_AHEAD > _IMPOSSIBLY_FAST)).fill_null(False)
_SIGNS = {"ancient": _ANCIENT.fill_null(False), "fast": (_AHEAD > _FAST).fill_null(False), "impossible": IMPOSSIBLE}

_PROBLEMS = {
    "ancient": "a span's time is before the year 2000, as when it is not given in nanoseconds",
    "fast": "a span's time is later than its arrival",
    "stray": "a span's time is far outside its parent's",
}


def check(tree: Tree) -> Tree:
    """Add `ancient`, `fast`, `stray` and `false_time` to the nodes. A span with a false time loses its start and end.

    A run whose spans are all off alike keeps its times, since they still give the order of its steps.
    """
    tree = tree.put(**tree.nodes.select(**_SIGNS).to_dict())
    tree = tree.put(stray=_strays(tree))
    if not (tree.nodes["impossible"].any() or tree.nodes["stray"].any()):
        return tree.put(false_time=tree.nodes["stray"])
    is_step = _ROLE.is_in(STEP_ROLES)
    all_ancient = (_ROLE.is_null() | (pl.max_horizontal(_START, _END) < _YEAR_2000)).all().over("run")
    all_fast = (_ROLE.is_null() | (_START - pl.col("received_at").dt.epoch("ns") > _FAST)).all().over("run")
    # In a coarser unit, steps that followed one another can seem to start together.
    tied = is_step & (is_step.sum().over("run", "start") > 1)
    false_time = pl.col("stray") | pl.col("impossible") & ~(all_ancient & ~tied | all_fast).fill_null(False)
    found = tree.nodes.select(pl.when(~false_time).then(pl.col("start", "end")), false_time=false_time)
    return tree.put(**found.to_dict())


def problems(tree: Tree, spans: np.ndarray) -> pl.Series:
    """For each run, why the times of the chosen `spans` cannot be trusted, or NULL."""
    found = (
        frames.only(frames.repeat(why, len(tree.runs)), tree.runs.any(tree.is_true(sign) & spans))
        for sign, why in _PROBLEMS.items()
        if tree.nodes[sign].any()
    )
    return frames.coalesce(found, "clock_problem", len(tree.runs))


def _strays(tree: Tree) -> np.ndarray:
    """Which spans lie far outside the span above them, or are under one that does."""
    # The clock of a gateway or a database in the same trace says nothing about the agent's.
    judged = (tree.is_true("nearby") | tree.has_role()) & tree.is_known("run")
    rows_above = tree.ancestors.nearest_above(judged)
    start, around = tree.nodes["start"], frames.take(tree.nodes[["start", "end"]], rows_above)
    early, late = around["start"] - start > _EARLY, start - around["end"] > _LATE
    if not (early | late).any():
        return np.zeros(len(judged), bool)
    above = frames.positions(rows_above)

    def parents(name: str) -> pl.Expr:
        return pl.col(name).gather(above)

    # Work can rightly go on after its parent has ended: from a queue, in another process, or after an approval.
    resumed = (
        ~_ROLE.is_in(["model", "tool", "handoff"]).fill_null(False)
        | (pl.col("kind") == "consumer")
        | (parents("kind") == "producer")
        | pl.col("remote_parent") & (pl.col("kind") != "server")
        | (_ROLE == "approval").any().over("trace_id")
    )
    outside = pl.lit(early) | pl.lit(late) & (~resumed | pl.col("fast"))
    comparable = (pl.col("run") == parents("run")) & (pl.col("impossible") == parents("impossible"))
    stray = judged & frames.is_true(tree.nodes.select(comparable & outside).to_series())
    return np.asarray(tree.ancestors.nearest(stray) != NONE)
