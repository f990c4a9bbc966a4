"""Spans as trees: the role of each, the run it belongs to, and whether its ancestors all arrived."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import facts, roles, unread_signs
from spangate.trajectory.ancestors import NONE, AncestorIndex
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.columns import Columns

STEP_ROLES = ["model", "tool", "approval", "handoff"]
ACTIVE_ROLES = [*STEP_ROLES, "agent"]

# Span.flags, from trace.proto.
_REMOTE_IS_KNOWN, _PARENT_IS_REMOTE = 0x100, 0x200
HAS_REMOTE_PARENT = (
    pl.when(pl.col("flags") & _REMOTE_IS_KNOWN != 0)
    .then(pl.col("flags") & _PARENT_IS_REMOTE != 0)
    .otherwise(pl.col("kind").is_in(["server", "consumer"]))
)


@dataclass(frozen=True)
class Tree:
    """`nodes` has a row for each row of `columns`. Its `run` is a number, and NULL outside any run."""

    columns: Columns
    ancestors: AncestorIndex
    nodes: pl.DataFrame

    def mask(self, condition: pl.Expr) -> np.ndarray:
        return self.nodes.select(condition.fill_null(False)).to_series().to_numpy()

    def rows(self, condition: pl.Expr) -> np.ndarray:
        return np.flatnonzero(self.mask(condition & pl.col("run").is_not_null()))

    def with_columns(self, *columns: pl.Expr | pl.Series) -> "Tree":
        return Tree(self.columns, self.ancestors, self.nodes.with_columns(*columns))


def positions(rows: np.ndarray) -> pl.Series:
    """Row numbers for `gather`, with NULL for NONE."""
    return pl.Series(pa.array(rows, mask=rows == NONE))


def build_span_tree(spans: pa.Table, logs: pa.Table, config: BuildConfig, logged: pl.DataFrame | None = None) -> Tree:
    """`logged` has the signs of the log records and span events that look like a call."""
    spans = _first_copies(spans)
    columns = Columns(spans, logs)
    nodes = unread_signs.with_suspects(_nodes(spans, columns), logged)
    parents = nodes.select("trace_id", span_id="parent_span_id").join(
        nodes.select("trace_id", "span_id", "row"),
        on=["trace_id", "span_id"],
        how="left",
        maintain_order="left",
    )
    ancestors = AncestorIndex(parents["row"].fill_null(NONE).to_numpy())
    tree = Tree(columns, ancestors, roles.settle(nodes, ancestors).with_columns(depth=ancestors.depth))
    tree = tree.with_columns(_role(tree), _orphaned(tree), (pl.col("role") == "tool").alias("was_tool"))
    # The order in which a run's spans are asked who the run is.
    rank = pl.when(pl.col("role") == "agent").then(0).when(pl.col("role").is_not_null()).then(1).otherwise(2)
    order = tree.nodes.select(pl.arg_sort_by(rank, "depth", "start", "span_id", "trace_id", nulls_last=True))
    tree = tree.with_columns(order.to_series().arg_sort().alias("rank"))
    return _assign_runs(tree, config)


def _first_copies(spans: pa.Table) -> pa.Table:
    keys = pl.DataFrame(spans.select(["trace_id", "span_id", "received_at"])).with_row_index()
    if keys["span_id"].n_unique() == spans.num_rows:
        return spans
    first = keys.sort("received_at", "index").unique(["trace_id", "span_id"], keep="first")["index"]
    return spans.take(first.sort().to_numpy())


def _nodes(spans: pa.Table, columns: Columns) -> pl.DataFrame:
    narrow = [
        "trace_id",
        "span_id",
        "parent_span_id",
        "name",
        "kind",
        "flags",
        "trace_state",
        "received_at",
        "scope_name",
        "scope_version",
    ]
    narrow += ["start_unix_nano", "end_unix_nano", "dropped_attributes", "dropped_events"]
    found = facts.read(
        columns, ["role", "dialect", "paused", "decision", "conversation_id", "user_id"], np.arange(spans.num_rows)
    )
    service = columns.resource.get("service.name")
    return (
        pl.DataFrame(spans.select(narrow))
        .rename({"start_unix_nano": "start", "end_unix_nano": "end"})
        .hstack(found)
        .pipe(unread_signs.of_spans, columns.attributes)
        .with_columns(
            service=pl.lit("") if service is None else pl.Series(service).fill_null(""),
            remote_parent=HAS_REMOTE_PARENT,
            lossy=pl.col("dropped_attributes") + pl.col("dropped_events") + columns.dropped_from_logs > 0,
            role=pl.coalesce("role", pl.when(pl.col("dialect").is_not_null()).then(pl.lit("chain"))),
        )
    )


def _role(tree: Tree) -> pl.Series:
    """A pause for a person is raised as an exception, and every span that it passes through records it."""
    paused = pl.Series(tree.ancestors.innermost(tree.mask(pl.col("paused"))))
    is_step = paused & (pl.col("role").ne_missing("agent") | pl.col("parent_span_id").is_not_null())
    is_step |= pl.col("decision").is_not_null() & pl.col("role").fill_null("chain").eq("chain")
    return tree.nodes.select(role=pl.when(is_step).then(pl.lit("approval")).otherwise("role")).to_series()


def _orphaned(tree: Tree) -> pl.Series:
    """Which spans lack an ancestor from their own process. A parent in another process is not missed."""
    remote = tree.mask(pl.col("remote_parent"))
    top = tree.ancestors.parent == NONE
    broken = top & tree.mask(pl.col("parent_span_id").is_not_null()) & ~remote | tree.ancestors.in_cycle
    return pl.Series("orphaned", broken[tree.ancestors.nearest(top | remote)])


def given(tree: Tree, names: tuple[str, ...]) -> list[tuple[str, pl.Series]]:
    """The values of each attribute, on the spans and then on their resources, each with where it was."""
    places = (("span", tree.columns.attributes), ("resource", tree.columns.resource))
    found = ((place, entries.get(name)) for name in names for place, entries in places)
    return [(place, pl.Series(values).replace("", None)) for place, values in found if values is not None]


def _assign_runs(tree: Tree, config: BuildConfig) -> Tree:
    """A span is in the run that its outermost ancestor declares, else in the first run of its trace."""
    ids = given(tree, config.names_of("run_id"))
    nothing = pl.lit(None, pl.String)
    tree = tree.with_columns(
        pl.coalesce(*(values for place, values in ids if place == "span"), nothing).alias("declared")
    )
    owner = tree.ancestors.nearest(tree.ancestors.outermost(tree.mask(pl.col("declared").is_not_null())))
    options: list[pl.Expr | pl.Series] = [pl.col("declared"), *(values for place, values in ids if place == "resource")]
    named = pl.any_horizontal(pl.col(f"id{i}").is_not_null() for i in range(len(options)))
    if config.group_by == "conversation":
        options += [values for _, values in given(tree, config.names_of("conversation_id"))]
        options.append(pl.col("conversation_id"))
    active = pl.col("role").is_in(ACTIVE_ROLES) | pl.col("declared").is_not_null() | pl.col("suspect")
    traces = (
        tree.nodes.select(
            "trace_id", "rank", active.alias("active"), *(o.alias(f"id{i}") for i, o in enumerate(options))
        )
        .sort("rank")
        .group_by("trace_id")
        .agg(pl.col("active").any(), pl.col("^id.*$").first(ignore_nulls=True))
        .filter("active")
        .select("trace_id", run_id=pl.coalesce(pl.col("^id.*$"), "trace_id"), named=named)
    )
    nodes = (
        tree.nodes.join(traces, on="trace_id", how="left", maintain_order="left")
        .with_columns(run_id=pl.coalesce(pl.col("declared").gather(positions(owner)), "run_id"))
        .with_columns(run=pl.col("run_id").rank("dense").cast(pl.Int64))
    )
    return Tree(tree.columns, tree.ancestors, nodes)
