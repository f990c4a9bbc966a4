"""Who each run is: read from its spans, the agent's own first, and then from their resources."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.trajectory import frames
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.build_config import IDENTITY, BuildConfig
from spangate.trajectory.groups import Groups, combined
from spangate.trajectory.tree import ACTIVE_ROLES, Tree, given, texts

WORKING_ROLES = ["model", "tool", "agent"]
_FROM_DIALECTS = ("conversation_id", "user_id")
_TRUTH = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}
_SLASH = pa.scalar("/", pa.large_string())
_RELEASES = pl.Schema(
    {
        "run": pl.Int64(),
        "releases": pl.List(pl.Struct({"trace_id": pl.String, "release": pl.String})),
        "release_names": pl.List(pl.String),
    }
)
_PAIRS = pl.List(pl.Struct({"key": pl.String, "value": pl.String}))

# The values of an attribute for each span, with where they were found: `span` or `resource`.
_Options = list[tuple[str, pl.Series]]


def identify(tree: Tree, config: BuildConfig) -> pl.DataFrame:
    """One row a run, in their order. `releases` gives the release of each of its traces, where they differ."""
    nodes, runs, nearby = tree.nodes, tree.runs, tree.is_true("nearby")
    options = {column: of_own_agent(tree, config, column) for column in IDENTITY if column != "run_id"}
    for column in _FROM_DIALECTS:
        options[column].append(("span", nodes[column]))

    def first(groups: Groups, column: str, places: tuple[str, ...] = ("span", "resource")) -> pl.Series:
        """Other services in the trace, such as a gateway or a database, have resources of their own."""
        found = (
            groups.first(values, None if at == "span" else nearby) for at, values in options[column] if at in places
        )
        return frames.coalesce(found, column, len(groups))

    found = {column: first(runs, column) for column in options}
    for column in ("claimed_success", "abandoned", "corrected"):
        found[column] = _truth(found[column])
    for column, dtype in (("trial", pl.Int64), ("declared_steps", pl.Int64), ("queue_time_s", pl.Float64)):
        found[column] = found[column].cast(pl.Float64, strict=False).cast(dtype, strict=False)
    on_span = pl.Series(frames.is_known(first(runs, "release", ("span",))))
    rows = frames.put(
        pl.Series("run", runs.keys).to_frame(),
        **found,
        **{column: runs.first(nodes[column]) for column in ("run_id", "given_run_id")},
        origin=_origin(tree, runs.first_rows),
        # An agent span whose parent is missing may be a sub-agent's, with a version of its own.
        release_on_span=on_span & (runs.first(nodes["role"]) != "agent"),
    )
    for column, prefix in (("labels", "eval.label."), ("keys", "eval.key.")):
        rows = frames.attach(rows, _prefixed(tree, config, prefix, column), "run")
    if not tree.has_run_of_several_traces():
        return frames.attach(rows, frames.nulls(_RELEASES, 0), "run")
    groups = tree.traces_of_runs
    traces = frames.put(
        frames.take(nodes[["run", "trace_id"]], groups.first_rows),
        release=first(groups, "release"),
        works=groups.any(tree.has_role(*WORKING_ROLES)),
        assists=groups.any(tree.is_true("assists")),
    )
    # A claim in any turn counts.
    claims = frames.is_among(rows["run"], traces["run"].filter(_truth(first(groups, "claimed_success"))))
    rows = frames.put(rows, claimed_success=rows["claimed_success"] | pl.Series(claims))
    return frames.attach(rows, _mixed_releases(traces, rows), "run")


def _truth(texts: pl.Series) -> pl.Series:
    if not frames.has_values(texts):
        return frames.null(texts.name, pl.Boolean(), len(texts))
    return texts.str.to_lowercase().replace_strict(_TRUTH, default=None, return_dtype=pl.Boolean)


def _mixed_releases(traces: pl.DataFrame, runs: pl.DataFrame) -> pl.DataFrame:
    # Another agent that does a share of the work has a version of its own, as a sub-agent has.
    of_run = frames.attach(traces[["run"]], runs[["run", "release"]], "run")["release"]
    own = traces["works"] & (~traces["assists"] | (traces["release"] == of_run))
    return frames.collect(
        traces.lazy()
        .filter(own)
        .drop_nulls("release")
        .filter(pl.col("release").n_unique().over("run") > 1)
        .sort("trace_id")
        .group_by("run")
        .agg(releases=pl.struct("trace_id", "release"), release_names=pl.col("release").unique().sort())
    )


def of_own_agent(tree: Tree, config: BuildConfig, column: str) -> _Options:
    """As `given`, less a sub-agent's name and version.

    A framework may put a span with no name around its agents. The first of them then names the run, and its
    version counts after the resource's.
    """
    names = config.names_of(column)
    if column not in ("agent", "release"):
        return given(tree, names)
    delegated, wrapped = _delegated(tree)
    if column == "agent":
        delegated = delegated & ~wrapped
    if not delegated.any():
        return given(tree, names)
    own, last = [], []
    for name in names:
        for place, values in given(tree, (name,)):
            if place == "span" and not name.startswith("gen_ai.agent."):
                own.append((place, values))
                continue
            own.append((place, frames.only(values, ~delegated)))
            last.append((place, frames.only(values, wrapped)))
    return own + last


def _delegated(tree: Tree) -> tuple[np.ndarray, np.ndarray]:
    """Which spans are in a sub-agent, and which are under an outermost agent span with no name and no calls."""
    is_agent, callers = tree.has_role("agent"), tree.has_role("agent", "tool")
    caller = tree.ancestors.nearest_above(callers)
    inner = is_agent & (caller != NONE)
    if not inner.any():
        return inner, inner
    name = texts(tree.columns.attributes.get("gen_ai.agent.name"), len(inner))
    top = tree.ancestors.nearest(callers & (caller == NONE))
    outer_name = frames.take_values(name, top)
    # Two tracers may each give the one agent a span.
    inner &= ~frames.is_true(name == outer_name)
    only_wraps = np.append(is_agent, False)
    only_wraps[caller[tree.has_role("model", "tool")]] = False
    return tree.ancestors.nearest(inner) != NONE, ~frames.is_known(outer_name) & only_wraps[top]


def _origin(tree: Tree, rows: np.ndarray) -> pl.Series:
    """The deployment that sent a span, whatever the run's top span may say of itself."""
    names = ("service.name", "service.version", "deployment.environment.name")
    parts = (texts(tree.columns.resource.get(name, rows), len(rows)).to_arrow() for name in names)
    return pl.Series(pc.binary_join_element_wise(*parts, _SLASH, null_handling="replace"))


def with_nearby(tree: Tree) -> Tree:
    """Add `nearby`: whether a span is from a service in which its run did some of its work."""
    active = tree.has_role(*ACTIVE_ROLES) | tree.is_known("declared") | tree.is_true("suspect")
    services = Groups(combined(tree.runs.of_row, frames.codes(tree.nodes["service"])))
    return tree.put(nearby=services.any_beside(active))


def _prefixed(tree: Tree, config: BuildConfig, prefix: str, column: str) -> pl.DataFrame:
    pieces = []
    for place, entries in enumerate((tree.columns.attributes, tree.columns.resource)):
        if (found := entries.under(prefix)) is not None:
            pieces.append(frames.put(found, place=np.full(len(found), place)))
    for mapped in (name for name in config.attributes if name.startswith(f"{column}.")):
        key, place_of = pl.lit(mapped.partition(".")[2]), {"span": 0, "resource": 1}
        pieces += [
            tree.nodes.select("row", key=key, value=values, place=pl.lit(place_of[where], pl.Int64))
            for where, values in given(tree, config.names_of(mapped))
        ]
    if not pieces:
        return frames.nulls({"run": pl.Int64(), column: _PAIRS}, 0)
    rows = frames.stack(*pieces)
    rows = rows.hstack(frames.take(tree.nodes[["run", "rank"]], rows["row"].to_numpy()))
    return frames.collect(
        frames.where(rows, frames.is_known(rows["value"]))
        .lazy()
        .sort("key", "place", "rank", "value")
        .unique(["run", "key"], keep="first", maintain_order=True)
        .group_by("run")
        .agg(pl.struct("key", "value").alias(column))
    )
