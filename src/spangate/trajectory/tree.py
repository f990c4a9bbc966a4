"""Spans as trees: the role of each, the run it belongs to, and whether its ancestors all arrived."""

from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.core.lazy import cached_property
from spangate.trajectory import facts, frames, roles, unread_signs
from spangate.trajectory.ancestors import NONE, AncestorIndex
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.columns import Columns
from spangate.trajectory.groups import Groups, combined

STEP_ROLES = ["model", "tool", "approval", "handoff"]
ACTIVE_ROLES = [*STEP_ROLES, "agent"]

# Span.flags, from trace.proto.
_REMOTE_IS_KNOWN, _PARENT_IS_REMOTE = 0x100, 0x200
HAS_REMOTE_PARENT = (
    pl.when(pl.col("flags") & _REMOTE_IS_KNOWN != 0)
    .then(pl.col("flags") & _PARENT_IS_REMOTE != 0)
    .otherwise(pl.col("kind").is_in(["server", "consumer"]))
)
_KEPT = {
    **{name: name for name in ("trace_id", "span_id", "parent_span_id", "name", "kind", "flags", "trace_state")},
    **{name: name for name in ("received_at", "scope_name", "scope_version", "dropped_attributes", "dropped_events")},
    "start": "start_unix_nano",
    "end": "end_unix_nano",
}
_ROLE = pl.col("role")
_DERIVED = {
    "remote_parent": HAS_REMOTE_PARENT,
    "lossy": pl.col("dropped_attributes") + pl.col("dropped_events") + pl.col("dropped_from_logs") > 0,
    "role": pl.coalesce(_ROLE, pl.when(pl.col("dialect").is_not_null()).then(pl.lit("chain"))),
    "service": pl.col("service").fill_null(""),
}
# The order in which a run's spans are asked who the run is.
_BY_RANK = pl.arg_sort_by(
    pl.when(_ROLE == "agent").then(0).when(_ROLE.is_not_null()).then(1).otherwise(2),
    *("depth", "start", "span_id", "trace_id"),
    nulls_last=True,
)
# The columns that each of a tree's cached properties is computed from.
_CACHED_FROM = {"_roles": {"role"}, "runs": {"run", "rank"}, "traces_of_runs": {"run", "rank"}}
_RUN = pl.col("run_id").rank("dense").cast(pl.Int64).alias("run")


@dataclass(frozen=True)
class Tree:
    """`nodes` has a row for each row of `columns`. Its `trace` and `run` are numbers; `run` is NULL outside any run."""

    columns: Columns
    ancestors: AncestorIndex
    nodes: pl.DataFrame

    def has_role(self, *roles: str) -> np.ndarray:
        """Which spans have one of these roles, or any role if none is named."""
        names, codes = self._roles
        found: np.ndarray = np.array([name in roles if roles else name is not None for name in names], bool)[codes]
        return found

    def is_true(self, column: str) -> np.ndarray:
        return frames.is_true(self.nodes[column])

    def is_known(self, column: str) -> np.ndarray:
        return frames.is_known(self.nodes[column])

    def in_runs(self, mask: np.ndarray) -> np.ndarray:
        """The rows of `mask` that are in a run."""
        return np.flatnonzero(mask & (self.runs.of_row != NONE))

    def has_run_of_several_traces(self) -> bool:
        return len(self.traces_of_runs) > len(self.runs)

    def put(self, **columns: pl.Series | np.ndarray) -> "Tree":
        """A tree with these columns added or replaced."""
        changed = Tree(self.columns, self.ancestors, frames.put(self.nodes, **columns))
        for cached, sources in _CACHED_FROM.items():
            if cached in vars(self) and sources.isdisjoint(columns):
                vars(changed)[cached] = vars(self)[cached]
        return changed

    def with_run_ids(self, run_ids: pl.Series) -> "Tree":
        return self.put(run_id=run_ids, run=run_ids.to_frame("run_id").select(_RUN).to_series())

    @cached_property
    def runs(self) -> Groups:
        """The spans of each run, by rank."""
        return Groups(frames.numbers(self.nodes["run"]), self.nodes["rank"].to_numpy())

    @cached_property
    def traces_of_runs(self) -> Groups:
        """The spans that each run has in each of its traces, by rank."""
        keys = combined(self.runs.of_row, self.nodes["trace"].to_numpy())
        return Groups(np.where(self.runs.of_row == NONE, NONE, keys), self.nodes["rank"].to_numpy())

    @cached_property
    def _roles(self) -> tuple[list[str | None], np.ndarray]:
        encoded = self.nodes["role"].to_arrow().dictionary_encode(null_encoding="encode")
        return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)


def build_span_tree(spans: pa.Table, logs: pa.Table, config: BuildConfig, logged: pl.DataFrame | None = None) -> Tree:
    """`logged` has the signs of the log records and span events that look like a call."""
    spans = _first_copies(spans)
    columns, ancestors = Columns(spans, logs), AncestorIndex(_parents(spans))
    nodes = roles.settle(unread_signs.with_suspects(_nodes(spans, columns), logged), ancestors)
    tree = _with_approvals(Tree(columns, ancestors, nodes).put(depth=ancestors.depth, was_tool=nodes["role"] == "tool"))
    rank = np.empty(len(nodes), np.int64)
    rank[tree.nodes.select(_BY_RANK).to_series().to_numpy()] = np.arange(len(nodes))
    return _assign_runs(tree.put(orphaned=_orphaned(tree), rank=rank), config)


def _first_copies(spans: pa.Table) -> pa.Table:
    if pl.Series(spans["span_id"]).n_unique() == spans.num_rows:
        return spans
    keys = pl.DataFrame(spans.select(["trace_id", "span_id", "received_at"])).with_row_index()
    first = keys.sort("received_at", "index").unique(["trace_id", "span_id"], keep="first")["index"]
    return spans if len(first) == spans.num_rows else spans.take(first.sort().to_numpy())


def _parents(spans: pa.Table) -> np.ndarray:
    own, parent = (
        pc.binary_join_element_wise(spans["trace_id"], spans[id_], "/") for id_ in ("span_id", "parent_span_id")
    )
    found = pc.index_in(parent, value_set=own.combine_chunks(), skip_nulls=True)
    return np.asarray(found.fill_null(NONE)).astype(np.int64)


def _nodes(spans: pa.Table, columns: Columns) -> pl.DataFrame:
    names = ["role", "dialect", "paused", "decision", "conversation_id", "user_id"]
    nodes = facts.read(columns, names, np.arange(spans.num_rows))
    nodes = frames.put(
        nodes.hstack([pl.Series(name, spans[column]) for name, column in _KEPT.items()]),
        trace=frames.codes(spans["trace_id"]),
        service=texts(columns.resource.get("service.name"), spans.num_rows),
        dropped_from_logs=columns.dropped_from_logs,
    )
    return unread_signs.of_spans(nodes, columns.attributes).with_columns(**_DERIVED)


def texts(values: pa.Array | None, rows: int) -> pl.Series:
    """What `Entries.get` gave, as a column even if no span has the attribute."""
    return frames.null("", pl.String(), rows) if values is None else pl.Series(values)


def _with_approvals(tree: Tree) -> Tree:
    """A pause for a person is raised as an exception, and every span that it passes through records it."""
    is_step = tree.is_known("decision") & (tree.has_role("chain") | ~tree.has_role())
    if (paused := tree.is_true("paused")).any():
        is_step |= tree.ancestors.innermost(paused) & (~tree.has_role("agent") | tree.is_known("parent_span_id"))
    if not is_step.any():
        return tree
    return tree.put(role=frames.text("approval").zip_with(pl.Series(is_step), tree.nodes["role"]))


def _orphaned(tree: Tree) -> np.ndarray:
    """Which spans lack an ancestor from their own process. A parent in another process is not missed."""
    remote, top = tree.is_true("remote_parent"), tree.ancestors.parent == NONE
    broken: np.ndarray = top & tree.is_known("parent_span_id") & ~remote | tree.ancestors.in_cycle
    return broken.take(tree.ancestors.nearest(top | remote))


def given(tree: Tree, names: tuple[str, ...]) -> list[tuple[str, pl.Series]]:
    """The values of each attribute, on the spans and then on their resources, each with where it was."""
    places = (("span", tree.columns.attributes), ("resource", tree.columns.resource))
    found = ((place, entries.get(name)) for name in names for place, entries in places)
    return [(place, _without_empty(pl.Series(values))) for place, values in found if values is not None]


def _without_empty(values: pl.Series) -> pl.Series:
    empty = values == ""
    return frames.only(values, ~frames.is_true(empty)) if empty.any() else values


def _assign_runs(tree: Tree, config: BuildConfig) -> Tree:
    """A span is in the run that its outermost ancestor declares, else in the first run of its trace.

    Adds `named`, for the traces whose run has an id of its own.
    """
    nodes, ids = tree.nodes, given(tree, config.names_of("run_id"))
    declared = frames.coalesce((values for place, values in ids if place == "span"), "declared", len(nodes))
    declares = frames.is_known(declared)
    active = tree.has_role(*ACTIVE_ROLES) | declares | tree.is_true("suspect")
    traces = Groups(np.where(tree.is_known("trace_id"), nodes["trace"].to_numpy(), NONE), nodes["rank"].to_numpy())
    options = [declared, *(values for place, values in ids if place == "resource")]
    named = traces.any_beside(np.any([frames.is_known(values) for values in options], axis=0))
    if config.group_by == "conversation":
        options += [
            *(values for _, values in given(tree, config.names_of("conversation_id"))),
            nodes["conversation_id"],
        ]
    of_traces = frames.coalesce(map(traces.first, [*options, nodes["trace_id"]]), "run_id", len(traces))
    in_a_run = traces.any_beside(active)
    run_ids = [frames.take_values(of_traces, np.where(in_a_run, traces.of_row, NONE))]
    if declares.any():
        run_ids.insert(0, frames.take_values(declared, tree.ancestors.nearest(tree.ancestors.outermost(declares))))
    tree = tree.put(declared=declared, named=frames.only(pl.Series(named), in_a_run))
    return tree.with_run_ids(frames.coalesce(run_ids, "run_id", len(nodes)))
