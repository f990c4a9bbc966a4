"""Who each run is: read from its spans, the agent's own first, and then from their resources."""

import numpy as np
import polars as pl

from spangate.trajectory.ancestors import NONE
from spangate.trajectory.build_config import IDENTITY, BuildConfig
from spangate.trajectory.tree import ACTIVE_ROLES, Tree, given, positions

WORKING_ROLES = ["model", "tool", "agent"]
_FROM_DIALECTS = ("conversation_id", "user_id")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}


def identify(tree: Tree, config: BuildConfig) -> pl.DataFrame:
    """One row a run. `releases` gives the release of each of its traces, where they differ."""
    options: dict[str, list[str]] = {column: [] for column in IDENTITY if column != "run_id"}
    values: list[pl.Expr | pl.Series] = []
    for column, names in options.items():
        for place, found in of_own_agent(tree, config, column):
            names.append(f"{place}:{len(values)}")
            values.append(_own_service(place, found).alias(names[-1]))
        if column in _FROM_DIALECTS:
            names.append(column)
    plain = ["run", "run_id", "given_run_id", "trace_id", "rank", "role", "assists", *_FROM_DIALECTS]
    spans = tree.nodes.select(*plain, *values, origin=_origin(tree)).drop_nulls("run").sort("rank")
    nothing = pl.lit(None, pl.String)
    firsts = pl.exclude("trace_id", "rank", "run").first(ignore_nulls=True)
    on_span = [name for name in options["release"] if name.startswith("span:")]
    runs = (
        spans.group_by("run")
        .agg(firsts)
        .select(
            "run",
            "run_id",
            "given_run_id",
            "origin",
            *(pl.coalesce(*names, nothing).alias(column) for column, names in options.items()),
            # An agent span whose parent is missing may be a sub-agent's, with a version of its own.
            release_on_span=pl.coalesce(*on_span, nothing).is_not_null() & (pl.col("role") != "agent"),
        )
    )
    traces = spans.group_by("run", "trace_id").agg(
        release=pl.coalesce(*(pl.col(name).first(ignore_nulls=True) for name in options["release"]), nothing),
        works=pl.col("role").is_in(WORKING_ROLES).any(),
        assists=pl.col("assists").any(),
        claim=pl.coalesce(*(pl.col(name).first(ignore_nulls=True) for name in options["claimed_success"]), nothing),
    )
    # A claim in any turn counts.
    claiming = traces.filter(pl.col("claim").str.to_lowercase().replace_strict(_TRUTH, default=False))["run"].implode()
    runs = runs.with_columns(
        claimed_success=pl.when(pl.col("run").is_in(claiming)).then(pl.lit("true")).otherwise("claimed_success")
    )
    # Another agent that does a share of the work has a version of its own, as a sub-agent has.
    own = ~pl.col("assists") | (pl.col("release") == pl.col("of_run"))
    traces = traces.join(runs.select("run", of_run="release"), on="run").filter("works", own)
    mixed = traces.drop_nulls("release").filter(pl.col("release").n_unique().over("run") > 1)
    releases = (
        mixed.sort("trace_id")
        .group_by("run")
        .agg(releases=pl.struct("trace_id", "release"), release_names=pl.col("release").unique().sort())
    )
    runs = runs.join(releases, on="run", how="left")
    for column, prefix in (("labels", "eval.label."), ("keys", "eval.key.")):
        runs = runs.join(_prefixed(tree, config, prefix, column), on="run", how="left")
    return runs.with_columns(
        pl.col("trial", "declared_steps").cast(pl.Float64, strict=False).cast(pl.Int64, strict=False),
        pl.col("queue_time_s").cast(pl.Float64, strict=False),
        pl.col("claimed_success", "abandoned", "corrected")
        .str.to_lowercase()
        .replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean),
    )


def of_own_agent(tree: Tree, config: BuildConfig, column: str) -> list[tuple[str, pl.Series]]:
    """As `given`, less a sub-agent's name and version.

    A framework may put a span with no name around its agents. The first of them then names the run, and its
    version counts after the resource's.
    """
    names = config.names_of(column)
    if column not in ("agent", "release"):
        return given(tree, names)
    delegated, wrapped = _delegated(tree)
    if column == "agent":
        delegated &= ~wrapped
    if not delegated.any():
        return given(tree, names)
    own, last = [], []
    for name in names:
        for place, values in given(tree, (name,)):
            if place == "span" and not name.startswith("gen_ai.agent."):
                own.append((place, values))
                continue
            own.append((place, pl.select(pl.when(~delegated).then(values)).to_series()))
            last.append((place, pl.select(pl.when(wrapped).then(values)).to_series()))
    return own + last


def _delegated(tree: Tree) -> tuple[pl.Series, pl.Series]:
    """Which spans are in a sub-agent, and which are under an outermost agent span with no name and no calls."""
    is_agent = tree.mask(pl.col("role") == "agent")
    callers = is_agent | tree.mask(pl.col("role") == "tool")
    inner = is_agent & (tree.ancestors.nearest_above(callers) != NONE)
    if not inner.any():
        return pl.Series(inner), pl.Series(inner)
    found = tree.columns.attributes.get("gen_ai.agent.name")
    name = pl.repeat(None, len(inner), dtype=pl.String, eager=True) if found is None else pl.Series(found)
    top = positions(tree.ancestors.nearest(tree.ancestors.outermost(callers)))
    outer_name = name.gather(top)
    # Two tracers may each give the one agent a span.
    inner &= ~(name == outer_name).fill_null(False).to_numpy()
    working = tree.ancestors.nearest_above(callers)[tree.mask(pl.col("role").is_in(["model", "tool"]))]
    only_wraps = is_agent & ~np.isin(np.arange(len(inner)), working)
    wrapped = outer_name.is_null() & pl.Series(only_wraps).gather(top).fill_null(False)
    return pl.Series(tree.ancestors.nearest(inner) != NONE), wrapped


def _origin(tree: Tree) -> pl.Expr:
    """The deployment that sent a span, whatever the run's top span may say of itself."""
    found = map(tree.columns.resource.get, ("service.name", "service.version", "deployment.environment.name"))
    return pl.concat_str(
        [pl.lit("" if part is None else pl.Series(part).fill_null("")) for part in found], separator="/"
    )


def _own_service(place: str, values: pl.Series) -> pl.Expr | pl.Series:
    """Other services in the trace, such as a gateway or a database, have resources of their own."""
    return values if place == "span" else pl.when("nearby").then(values)


def nearby() -> pl.Expr:
    """Whether a span is from a service in which its run did some of its work."""
    active = pl.col("role").is_in(ACTIVE_ROLES).fill_null(False) | pl.col("declared").is_not_null() | pl.col("suspect")
    return active.any().over("run", "service").alias("nearby")


def _prefixed(tree: Tree, config: BuildConfig, prefix: str, column: str) -> pl.DataFrame:
    pieces = [pl.DataFrame(schema={"row": pl.Int64, "key": pl.String, "value": pl.String, "place": pl.Int32})]
    for place, entries in enumerate((tree.columns.attributes, tree.columns.resource)):
        if (found := entries.under(prefix)) is not None:
            pieces.append(found.with_columns(place=pl.lit(place, pl.Int32)))
    for mapped in (name for name in config.attributes if name.startswith(f"{column}.")):
        key, place_of = pl.lit(mapped.partition(".")[2]), {"span": 0, "resource": 1}
        pieces += [
            tree.nodes.select("row", key=key, value=values, place=pl.lit(place_of[where], pl.Int32))
            for where, values in given(tree, config.names_of(mapped))
        ]
    rows = pl.concat(pieces).drop_nulls("value").join(tree.nodes.select("row", "run", "rank"), on="row")
    first = rows.sort("place", "rank", "value").unique(["run", "key"], keep="first").sort("key")
    return first.group_by("run").agg(pl.struct("key", "value").alias(column))
