"""The spans that are steps: each real call once, however many spans wrap it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.trajectory import facts, tool_loops, usage
from spangate.trajectory.forest import NONE
from spangate.trajectory.tree import ACTIVE_ROLES, Tree, positions

_SHARED = ["failed", "error_type", "error_message", "cost_usd"]
_MODEL = [*_SHARED, *usage.COUNTS, "model", "provider", "response_id", "input", "output", "wants_tool"]
_MODEL += ["garbled", "tool_definitions", "answer_tools", "framework", "framework_version"]
_TOOL = [
    *_SHARED,
    "tool",
    "call_id",
    "arguments",
    "result",
    "idempotency_key",
    "blocked",
    "approver",
    "decision",
    "approved",
    "succeeded",
]
_PLACE = ["run", "role", "trace_id", "span_id", "start", "end"]

_MOST_WRAPPERS = 4


@dataclass(frozen=True)
class Calls:
    models: pl.DataFrame
    # Tool calls, approvals and hand-offs.
    actions: pl.DataFrame
    # The outermost spans of the agent or framework, with what they say of the whole run.
    tops: pl.DataFrame
    # The invocations that may go on from a pause. The calls inside one have its `row` as their `resumed_in`.
    resumes: pl.DataFrame
    # `run` and `call_id` of each call that a framework says a person denied.
    denied: pl.DataFrame


def find(tree: Tree) -> Calls:
    role = pl.col("role")
    above = tree.forest.nearest_above(tree.mask(role.is_in(ACTIVE_ROLES)))
    agents = _agent_names(tree)
    resumes, resumed = _resumes(tree)

    def read(names: list[str], rows: np.ndarray) -> pl.DataFrame:
        found = facts.read(tree.columns, names, rows)
        numbers = [name for name in (*usage.COUNTS, "cost_usd") if name in names]
        place = tree.nodes[rows].select(*_PLACE, "was_tool", "scope_name", span_name="name").hstack(resumed[rows])
        return found.hstack(place).with_columns(
            usage.believable(*numbers),
            above=above[rows],
            acting_agent=agents.gather(rows),
        )

    model_rows = tree.rows(role == "model")
    under_tool = tree.forest.nearest(tree.mask(role == "tool"))[model_rows] != NONE
    models = tool_loops.per_call(read(_MODEL, model_rows).with_columns(under_tool=under_tool), tree)
    actions = read([*_TOOL, "over_mcp"], tree.rows(role.is_in(["tool", "approval", "handoff"])))
    outermost = pl.Series(tree.forest.outermost(tree.mask(role.is_not_null())))
    framework = pl.Series(tree.forest.outermost(tree.mask(role == "agent"))) | outermost
    tops = read(
        [*usage.COUNTS, "cost_usd", "model", "provider", "input", "output", "tool_definitions"],
        tree.rows(framework & role.is_in(["agent", "chain"])),
    )
    models = usage.from_responses(_unwrap(models, _MODEL, same=lambda pairs: pairs), tree.columns, pl.lit(True))
    tops = usage.from_responses(tops, tree.columns, ~pl.col("run").is_in(models["run"].implode()))
    return Calls(
        usage.inclusive(models),
        _unwrap(_with_client_names(actions), _TOOL, same=_same_action),
        usage.inclusive(tops),
        resumes,
        _denied(tree),
    )


def _with_client_names(actions: pl.DataFrame) -> pl.DataFrame:
    """A framework may prefix the tools of an MCP server. The protocol's own span then takes the name that it wraps."""
    if not actions["over_mcp"].any():
        return actions
    wrappers = actions.filter(role="tool").select(above="row", outer="tool")
    joined = actions.join(wrappers, on="above", how="left", maintain_order="left")
    outer = pl.col("outer")
    prefixed = outer.str.ends_with(pl.col("tool")) & outer.str.strip_suffix(pl.col("tool")).str.contains(r"[-_.:/]$")
    renamed = pl.col("over_mcp") & prefixed & pl.col("above").is_unique()
    return joined.with_columns(tool=pl.when(renamed).then(outer).otherwise("tool")).drop("outer")


def _resumes(tree: Tree) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The resumed invocations, and for each span the one that it is `resumed_in` and whether it is `in_paused_node`.

    LangGraph resumes by running the paused node again from its start, so that is the invocation's first child.
    """
    found = facts.read(tree.columns, ["resume"], tree.rows(pl.col("role").is_in(["agent", "chain"]))).drop_nulls()
    resumes = found.hstack(tree.nodes[found["row"]].select("run", "start"))
    is_resume = np.zeros(len(tree.nodes) + 1, bool)
    is_resume[resumes["row"].to_numpy()] = True
    node = positions(tree.forest.nearest(is_resume[tree.forest.parent]))
    spans = tree.nodes.select(
        pl.col("name", "start").gather(node), resumed_in=positions(tree.forest.nearest_above(is_resume[:-1]))
    )
    first_node = pl.col("name").sort_by("start", "name").first().over("resumed_in")
    return resumes, spans.select("resumed_in", in_paused_node=pl.col("name") == first_node)


def _denied(tree: Tree) -> pl.DataFrame:
    found = facts.read(tree.columns, ["denied_calls"], tree.rows(pl.col("role").is_not_null())).drop_nulls()
    denied = found.select(tree.nodes["run"].gather(found["row"]), call_id="denied_calls")
    return denied.explode("call_id").drop_nulls().unique()


def _same_action(pairs: pl.DataFrame) -> pl.DataFrame:
    """The spans that record the same call as their `outer_` parent, as a client and a server or two tracers do."""
    agree = [(pl.col(n) == pl.col(f"outer_{n}")).fill_null(True) for n in ("role", "tool", "call_id")]
    # One of the two may have filled in defaults.
    differ = "json_type(arguments) = 'OBJECT' AND json_type(outer_arguments) = 'OBJECT' AND NOT"
    differ += " (json_contains(arguments, outer_arguments) OR json_contains(outer_arguments, arguments))"
    other_arguments = facts.query(f"SELECT try({differ}) FROM input", pairs.select("arguments", "outer_arguments"))
    same_id = (pl.col("call_id") == pl.col("outer_call_id")).fill_null(False)
    return pairs.filter(*agree, same_id | ~other_arguments.to_series().fill_null(False))


def _unwrap(spans: pl.DataFrame, names: list[str], same: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """Drop spans that wrap others of the same call. A lone inner span takes what only its wrapper knows."""
    inner = spans.filter(pl.col("above").is_in(spans["row"].implode()))
    if inner.is_empty():
        return spans
    outer = spans.select(pl.all().name.prefix("outer_"))
    pairs = same(inner.join(outer, left_on="above", right_on="outer_row")).select("row", "above")
    lone = pairs.filter(pl.col("above").is_unique())
    at = np.full(len(spans), NONE)
    at[np.searchsorted(spans["row"], lone["row"])] = np.searchsorted(spans["row"], lone["above"])
    for _ in range(_MOST_WRAPPERS):
        spans = spans.with_columns(pl.coalesce(name, pl.col(name).gather(positions(at))) for name in names)
    return spans.filter(~pl.col("row").is_in(pairs["above"].implode()))


def _agent_names(tree: Tree) -> pl.Series:
    """For each span, the name of the innermost agent around it."""
    rows = tree.rows(pl.col("role") == "agent")
    named = facts.read(tree.columns, ["agent"], rows).drop_nulls()
    is_named = np.zeros(len(tree.nodes), bool)
    is_named[named["row"].to_numpy()] = True
    nearest = tree.forest.nearest(is_named)
    at = np.where(nearest == NONE, NONE, np.searchsorted(named["row"], nearest))
    return named["agent"].gather(positions(at))
