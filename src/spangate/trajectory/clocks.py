"""Find the spans whose times cannot be true, so that they neither order a run's steps nor stretch the run."""

import polars as pl

from spangate.trajectory.tree import STEP_ROLES, Tree, positions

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

_PROBLEMS = {
    "ancient": "a span's time is before the year 2000, as when it is not given in nanoseconds",
    "fast": "a span's time is later than its arrival",
    "stray": "a span's time is far outside its parent's",
}


def check(tree: Tree) -> Tree:
    """Add `ancient`, `fast`, `stray` and `false_time` to the nodes. A span with a false time loses its start and end.

    A run whose spans are all off alike keeps its times, since they still give the order of its steps.
    """
    tree = tree.with_columns(
        _ANCIENT.fill_null(False).alias("ancient"),
        (_AHEAD > _FAST).fill_null(False).alias("fast"),
        IMPOSSIBLE.alias("impossible"),
    )
    tree = tree.with_columns(_strays(tree))
    if not tree.mask(pl.col("impossible") | pl.col("stray")).any():
        return tree.with_columns(pl.lit(False).alias("false_time"))
    is_step = _ROLE.is_in(STEP_ROLES)
    all_ancient = (_ROLE.is_null() | (pl.max_horizontal(_START, _END) < _YEAR_2000)).all().over("run")
    all_fast = (_ROLE.is_null() | (_START - pl.col("received_at").dt.epoch("ns") > _FAST)).all().over("run")
    # In a coarser unit, steps that followed one another can seem to start together.
    tied = is_step & (is_step.sum().over("run", "start") > 1)
    false_time = pl.col("stray") | pl.col("impossible") & ~(all_ancient & ~tied | all_fast).fill_null(False)
    tree = tree.with_columns(false_time.alias("false_time"))
    return tree.with_columns(pl.when(~pl.col("false_time")).then(pl.col("start", "end")))


def problem(spans: pl.Expr) -> pl.Expr:
    """In an aggregation by run: why the times of the chosen `spans` cannot be trusted, or NULL."""
    return pl.coalesce(pl.when((pl.col(sign) & spans).any()).then(pl.lit(why)) for sign, why in _PROBLEMS.items())


def _strays(tree: Tree) -> pl.Series:
    """Which spans lie far outside the span above them, or are under one that does."""
    # The clock of a gateway or a database in the same trace says nothing about the agent's.
    judged = (pl.col("nearby") | _ROLE.is_not_null()) & pl.col("run").is_not_null()
    above = positions(tree.ancestors.nearest_above(tree.mask(judged)))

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
    outside = (parents("start") - _START > _EARLY) | (_START - parents("end") > _LATE) & (~resumed | pl.col("fast"))
    comparable = judged & (pl.col("run") == parents("run")) & (pl.col("impossible") == parents("impossible"))
    stray = tree.mask(comparable & outside)
    return pl.Series("stray", tree.ancestors.nearest(stray) >= 0 if stray.any() else stray)
