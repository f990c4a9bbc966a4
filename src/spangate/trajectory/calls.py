"""The spans that are steps: each real call once, however many spans wrap it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.trajectory import event_spans, facts, placeholders, raw, tool_loops, twins, usage
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.tree import ACTIVE_ROLES, Tree, positions

_SHARED = ["failed", "error_type", "error_message", "cost_usd"]
_MODEL = [*_SHARED, *usage.COUNTS, "model", "provider", "response_id", "input", "output", "wants_tool"]
_MODEL += ["garbled", "tool_definitions", "answer_tools", "framework", "framework_version", "raw_response"]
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
_PLACE = ["run", "role", "trace_id", "span_id", "start", "end", "was_tool", "supports", "scope_name", "service"]

_MOST_WRAPPERS = 4


@dataclass(frozen=True)
class Calls:
    # `under_tool` marks a call that a tool, a retrieval, a memory or a guardrail made for itself.
    models: pl.DataFrame
    # Tool calls, approvals, hand-offs, and the retrieval, memory and guardrail spans that failed.
    actions: pl.DataFrame
    # The outermost spans of the agent or framework, with what they say of the whole run.
    tops: pl.DataFrame
    # The invocations that may go on from a pause. The calls inside one have its `row` as their `resumed_in`.
    resumes: pl.DataFrame
    # `run` and `call_id` of each call that a framework says a person denied.
    denied: pl.DataFrame


def find(tree: Tree) -> Calls:
    role = pl.col("role")
    above = tree.ancestors.nearest_above(tree.mask(role.is_in(ACTIVE_ROLES)))
    agents, aside = _agent_names(tree), _aside(tree)
    resumes, resumed = _resumes(tree)

    def read(names: list[str], rows: np.ndarray) -> pl.DataFrame:
        found = placeholders.without(facts.read(tree.columns, names, rows))
        numbers = [name for name in (*usage.COUNTS, "cost_usd") if name in names]
        place = tree.nodes[rows].select(*_PLACE, span_name="name", serves=pl.col("kind") == "server")
        return (
            found.hstack(place)
            .hstack(resumed[rows])
            .with_columns(
                usage.believable(*numbers),
                above=above[rows],
                under_tool=aside[rows],
                acting_agent=agents.gather(rows),
            )
        )

    models = tool_loops.per_call(read(_MODEL, tree.rows(role == "model")), tree)
    models = _unwrap(event_spans.fold(models, _MODEL, tree.columns), _MODEL)
    models = raw.with_messages(_without_twins(models, _MODEL, twins.of_models(models)), tree.columns)

    action_rows = np.union1d(tree.rows(role.is_in(["tool", "approval", "handoff"])), _failed_support(tree))
    actions = read([*_TOOL, "over_mcp"], action_rows).with_columns(
        role=pl.when(role == "chain").then("supports").otherwise(role)
    )
    actions = _unwrap(_with_client_names(event_spans.fold(actions, _TOOL, tree.columns)), _TOOL, _same_action)
    actions = _without_twins(actions, _TOOL, twins.of_tools(actions))

    outermost = pl.Series(tree.ancestors.outermost(tree.mask(role.is_not_null())))
    framework = pl.Series(tree.ancestors.outermost(tree.mask(role == "agent"))) | outermost
    tops = read(
        [*usage.COUNTS, "cost_usd", "model", "provider", "input", "output", "tool_definitions"],
        tree.rows(framework & role.is_in(["agent", "chain"])),
    )
    # Where there are model calls, a top span's raw output is at most the last one's response.
    alone = tops.join(models, on="run", how="anti")["row"].to_numpy()
    if len(alone):
        responses = facts.read(tree.columns, ["raw_response"], alone)
        tops = usage.from_responses(tops.join(responses, on="row", how="left", maintain_order="left"))
    models, tops = (
        usage.inclusive(spans).drop("raw_response", strict=False) for spans in (usage.from_responses(models), tops)
    )
    return Calls(models, actions, _within_totals(tops, tree), resumes, _denied(tree))


def _within_totals(tops: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """A chain that reports tokens, as a crew does, is `above` its agents: its total includes theirs."""
    reports = np.zeros(len(tree.nodes), bool)
    reports[tops.drop_nulls("input_tokens")["row"].to_numpy()] = True
    around = positions(tree.ancestors.nearest_above(reports)[tops["row"].to_numpy()])
    return tops.with_columns(above=pl.coalesce(around, "above"))


def _aside(tree: Tree) -> np.ndarray:
    """Which spans work for a tool, a guardrail or the like, so that what they say is neither heard nor answered."""
    role = pl.col("role")
    in_tool = tree.ancestors.nearest(tree.mask(role == "tool")) != NONE
    if tree.nodes["supports"].is_null().all():
        return np.asarray(in_tool)
    inside = tree.ancestors.nearest(tree.mask(pl.col("supports").is_not_null())) != NONE
    tree, supporting = tree.with_columns(pl.Series("supporting", inside)), pl.col("supporting")
    # A guard or a query engine may be the outermost span, around the only model call that there is.
    has_other_voice = ((role == "agent") | ((role == "model") & ~supporting)).any().over("run")
    return np.asarray(in_tool | tree.mask(supporting & has_other_voice))


def _failed_support(tree: Tree) -> np.ndarray:
    """The retrieval, memory and guardrail spans that failed, unless a span inside or a tool around says so too."""
    rows = tree.rows(pl.col("supports").is_not_null() & (pl.col("role") == "chain"))
    if len(rows) == 0:
        return rows
    failed = np.zeros(len(tree.nodes), bool)
    asked = np.union1d(rows, tree.rows(pl.col("role") == "tool"))
    failed[asked] = facts.read(tree.columns, ["failed"], asked)["failed"].fill_null(False).to_numpy()
    is_tool = tree.mask(pl.col("role") == "tool")
    return np.flatnonzero(
        tree.ancestors.innermost(failed & ~is_tool) & (tree.ancestors.nearest(failed & is_tool) == NONE)
    )


def _with_client_names(actions: pl.DataFrame) -> pl.DataFrame:
    """A framework may prefix the tools of an MCP server. The spans inside its own then take its name and call id."""
    if not actions["above"].is_in(actions["row"].implode()).any():
        return actions
    outer = pl.col("outer_tool")
    prefixed = twins.plain_name(outer).str.ends_with("_" + twins.plain_name(pl.col("tool")))
    # Without a sign of MCP, `safe_delete` around `delete` is two calls.
    crosses = pl.col("over_mcp") | (pl.col("service") != pl.col("outer_service")) | outer.str.contains("(?i)^mcp|__")
    lone = (pl.col("role") == "tool") & pl.col("above").is_unique()
    for _ in range(_MOST_WRAPPERS):
        wrappers = actions.filter(role="tool").select("row", "tool", "call_id", "service")
        joined = actions.join(
            wrappers.select(pl.all().name.prefix("outer_")),
            left_on="above", right_on="outer_row", how="left", maintain_order="left",
        )  # fmt: skip
        renamed = lone & crosses & prefixed
        # MCP's own spans may give the id of the JSON-RPC request.
        same_call = renamed | (lone & pl.col("over_mcp") & (outer == pl.col("tool")))
        changed = joined.select(
            tool=pl.when(renamed).then(outer).otherwise("tool"),
            call_id=pl.coalesce(pl.when(same_call).then("outer_call_id"), "call_id"),
        )
        if changed.equals(actions.select("tool", "call_id")):
            break
        actions = actions.with_columns(changed)
    return actions


def _without_twins(spans: pl.DataFrame, names: list[str], outer_of: dict[int, int]) -> pl.DataFrame:
    """Fold spans that record one call side by side, as if the one were inside the other."""
    if not outer_of:
        return spans
    nested = spans.with_columns(
        parent="above", above=pl.col("row").replace_strict(outer_of, default=NONE, return_dtype=pl.Int64)
    )
    if "tool" in names:
        nested = _with_client_names(nested.with_columns(over_mcp=True))
    return _unwrap(nested, names).with_columns(above="parent").drop("parent")


def _resumes(tree: Tree) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The resumed invocations, and for each span the one that it is `resumed_in` and whether it is `in_paused_node`.

    LangGraph resumes by running the paused node again from its start, so that is the invocation's first child.
    """
    found = facts.read(tree.columns, ["resume"], tree.rows(pl.col("role").is_in(["agent", "chain"]))).drop_nulls()
    resumes = found.hstack(tree.nodes[found["row"]].select("run", "start"))
    is_resume = np.zeros(len(tree.nodes) + 1, bool)
    is_resume[resumes["row"].to_numpy()] = True
    node = positions(tree.ancestors.nearest(is_resume[tree.ancestors.parent]))
    spans = tree.nodes.select(
        pl.col("name", "start").gather(node), resumed_in=positions(tree.ancestors.nearest_above(is_resume[:-1]))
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


def _unwrap(
    spans: pl.DataFrame, names: list[str], same: Callable[[pl.DataFrame], pl.DataFrame] = lambda pairs: pairs
) -> pl.DataFrame:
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
    nearest = tree.ancestors.nearest(is_named)
    at = np.where(nearest == NONE, NONE, np.searchsorted(named["row"], nearest))
    return named["agent"].gather(positions(at))
