"""The spans that are steps: each real call once, however many spans wrap it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.trajectory import event_spans, facts, frames, placeholders, raw, statements, tool_loops, twins, usage
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.tree import ACTIVE_ROLES, Tree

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
_PLACE = ["run", "role", "trace", "trace_id", "span_id", "start", "end", "was_tool", "scope_name", "service"]
_TOP = [*usage.COUNTS, "cost_usd", "model", "provider", "input", "output", "tool_definitions", "raw_response"]
_COMPARED = ["role", "tool", "call_id", "arguments"]
_DENIED = {"run": pl.Int64(), "call_id": pl.String()}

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
    nodes = tree.nodes
    resumes, resumed = _resumes(tree)
    place = frames.put(
        nodes[_PLACE].hstack(resumed),
        span_name=nodes["name"],
        serves=nodes["kind"] == "server",
        above=tree.ancestors.nearest_above(tree.has_role(*ACTIVE_ROLES)),
        under_tool=_aside(tree),
        acting_agent=_agent_names(tree),
    )

    def read(names: list[str], rows: np.ndarray) -> pl.DataFrame:
        found = usage.believable(placeholders.without(facts.read(tree.columns, names, rows)))
        return found.hstack(frames.take(place, rows))

    # The top spans' facts are among a model call's, so one query reads both.
    framework = tree.ancestors.outermost(tree.has_role("agent")) | tree.ancestors.outermost(tree.has_role())
    is_model = tree.has_role("model")
    rows = tree.in_runs(is_model | framework & tree.has_role("agent", "chain"))
    speakers = read(_MODEL, rows)
    tops = frames.where(speakers[["row", *_TOP, *place.columns]], ~is_model[rows])
    models = tool_loops.per_call(frames.where(speakers, is_model[rows]), tree)
    models = _unwrap(event_spans.fold(models, _MODEL, tree.columns), _MODEL)
    models = raw.with_messages(_without_twins(models, _MODEL, twins.of_models(models)), tree.columns)

    failed_support = _failed_support(tree)
    actions = read([*_TOOL, "over_mcp"], tree.in_runs(tree.has_role("tool", "approval", "handoff") | failed_support))
    if failed_support.any():
        supports = frames.take_values(nodes["supports"], actions["row"].to_numpy())
        actions = frames.put(actions, role=supports.zip_with(actions["role"] == "chain", actions["role"]))
    actions = _unwrap(_with_client_names(event_spans.fold(actions, _TOOL, tree.columns)), _TOOL, _same_action)
    actions = _without_twins(actions, _TOOL, twins.of_tools(actions))

    # Where there are model calls, a top span's raw output is at most the last one's response.
    alone = ~frames.is_among(tops["run"], models["run"])
    tops = frames.put(tops, raw_response=frames.only(tops["raw_response"], alone))
    models, tops = (usage.inclusive(usage.from_responses(spans)) for spans in (models, tops))
    return Calls(models, actions, _within_totals(tops, tree), resumes, _denied(tree))


def _within_totals(tops: pl.DataFrame, tree: Tree) -> pl.DataFrame:
    """A chain that reports tokens, as a crew does, is `above` its agents: its total includes theirs."""
    if not frames.has_values(tops["input_tokens"]):
        return tops
    rows, reports = tops["row"].to_numpy(), np.zeros(len(tree.nodes), bool)
    reports[rows] = frames.is_known(tops["input_tokens"])
    around = tree.ancestors.nearest_above(reports)[rows]
    return frames.put(tops, above=np.where(around == NONE, tops["above"].to_numpy(), around))


def _aside(tree: Tree) -> np.ndarray:
    """Which spans work for a tool, a guardrail or the like, so that what they say is neither heard nor answered."""
    in_tool: np.ndarray = tree.ancestors.nearest(tree.has_role("tool")) != NONE
    if not frames.has_values(tree.nodes["supports"]):
        return in_tool
    supporting = tree.ancestors.nearest(tree.is_known("supports")) != NONE
    # A guard or a query engine may be the outermost span, around the only model call that there is.
    has_other_voice = tree.runs.any_beside(tree.has_role("agent") | tree.has_role("model") & ~supporting)
    return np.asarray(in_tool | supporting & has_other_voice)


def _failed_support(tree: Tree) -> np.ndarray:
    """The retrieval, memory and guardrail spans that failed, unless a span inside or a tool around says so too."""
    supports, is_tool = tree.is_known("supports") & tree.has_role("chain"), tree.has_role("tool")
    failed = np.zeros(len(tree.nodes), bool)
    if len(tree.in_runs(supports)) == 0:
        return failed
    asked = tree.in_runs(supports | is_tool)
    failed[asked] = frames.is_true(facts.read(tree.columns, ["failed"], asked)["failed"])
    return np.asarray(tree.ancestors.innermost(failed & ~is_tool) & (tree.ancestors.nearest(failed & is_tool) == NONE))


def _with_client_names(actions: pl.DataFrame) -> pl.DataFrame:
    """A framework may prefix the tools of an MCP server. The spans inside its own then take its name and call id."""
    if not frames.is_among(actions["above"], actions["row"]).any():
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
    found = facts.read(tree.columns, ["resume"], tree.in_runs(tree.has_role("agent", "chain")))
    found = frames.where(found, frames.is_known(found["resume"]))
    resumes = found.hstack(frames.take(tree.nodes[["run", "start"]], found["row"].to_numpy()))
    if resumes.is_empty():
        return resumes, frames.nulls({"resumed_in": pl.Int64(), "in_paused_node": pl.Boolean()}, len(tree.nodes))
    is_resume = np.zeros(len(tree.nodes) + 1, bool)
    is_resume[resumes["row"].to_numpy()] = True
    node = frames.positions(tree.ancestors.nearest(is_resume[tree.ancestors.parent]))
    spans = tree.nodes.select(
        pl.col("name", "start").gather(node), resumed_in=frames.positions(tree.ancestors.nearest_above(is_resume[:-1]))
    )
    first_node = pl.col("name").sort_by("start", "name").first().over("resumed_in")
    return resumes, spans.select("resumed_in", in_paused_node=pl.col("name") == first_node)


def _denied(tree: Tree) -> pl.DataFrame:
    found = facts.read(tree.columns, ["denied_calls"], tree.in_runs(tree.has_role()))
    if not frames.has_values(found["denied_calls"]):
        return frames.nulls(_DENIED, 0)
    denied = found.select(tree.nodes["run"].gather(found["row"]), call_id="denied_calls")
    return denied.explode("call_id").drop_nulls().unique()


def _same_action(inner: pl.DataFrame, outer: pl.DataFrame) -> np.ndarray:
    """Which spans record the same call as their parent in `outer`, as a client and a server or two tracers do."""
    agree = ~np.any([frames.is_true(inner[name] != outer[name]) for name in ("role", "tool", "call_id")], axis=0)
    doubted = agree & ~frames.is_true(inner["call_id"] == outer["call_id"])
    doubted &= frames.is_true(inner["arguments"] != outer["arguments"])
    if doubted.any():
        # One of the two may have filled in defaults.
        differ = "json_type(arguments) = 'OBJECT' AND json_type(outer_arguments) = 'OBJECT' AND NOT"
        differ += " (json_contains(arguments, outer_arguments) OR json_contains(outer_arguments, arguments))"
        pairs = frames.where(frames.put(inner[["arguments"]], outer_arguments=outer["arguments"]), doubted)
        agree[doubted] = ~frames.is_true(statements.query(f"SELECT try({differ}) FROM input", pairs).to_series())
    return np.asarray(agree)


def _unwrap(
    spans: pl.DataFrame, names: list[str], same: Callable[[pl.DataFrame, pl.DataFrame], np.ndarray] | None = None
) -> pl.DataFrame:
    """Drop spans that wrap others of the same call. A lone inner span takes what only its wrapper knows."""
    outer = frames.places(spans["above"].to_numpy(), spans["row"].to_numpy())
    inner = np.flatnonzero(outer != NONE)
    if same and len(inner):
        inner = inner[same(frames.take(spans[_COMPARED], inner), frames.take(spans[_COMPARED], outer[inner]))]
    if len(inner) == 0:
        return spans
    wrapped = np.bincount(outer[inner], minlength=len(spans))
    lone, at = inner[wrapped[outer[inner]] == 1], np.full(len(spans), NONE)
    at[lone] = outer[lone]
    filled = {name: _inherit(spans[name], at) for name in names if frames.has_values(spans[name])}
    return frames.where(frames.put(spans, **filled), wrapped == 0)


def _inherit(values: pl.Series, wrapper: np.ndarray) -> pl.Series:
    """In the place of a NULL, the value of the closest wrapper that has one."""
    known = frames.is_known(values)
    source = np.where(known, np.arange(len(values)), NONE)
    for _ in range(_MOST_WRAPPERS):
        source = np.where((source == NONE) & (wrapper != NONE), source[wrapper], source)
    return values if np.array_equal(source != NONE, known) else frames.take_values(values, source)


def _agent_names(tree: Tree) -> pl.Series:
    """For each span, the name of the innermost agent around it."""
    rows, is_named = tree.in_runs(tree.has_role("agent")), np.zeros(len(tree.nodes), bool)
    names = facts.read(tree.columns, ["agent"], rows)["agent"]
    is_named[rows] = frames.is_known(names)
    return frames.take_values(names, frames.places(tree.ancestors.nearest(is_named), rows))
