"""The roles that a span's own attributes leave open, settled by the spans around it."""

import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.ancestors import NONE, AncestorIndex

# Work beside the agent's own. Such a span is a step only if it failed, and nothing said inside it is the answer.
SUPPORTING_ROLES = ["retrieval", "memory", "guardrail"]

_ROLE = pl.col("role")


def settle(nodes: pl.DataFrame, ancestors: AncestorIndex) -> pl.DataFrame:
    """Replace the roles that only dialects know. Adds `supports`, the supporting role of a span that has one."""
    found = set(nodes["role"].unique())
    nodes = frames.put(nodes, supports=frames.null("supports", pl.String(), len(nodes)))
    if not found.isdisjoint(SUPPORTING_ROLES):
        supports = _ROLE.is_in(SUPPORTING_ROLES)
        nodes = nodes.with_columns(
            supports=pl.when(supports).then(_ROLE), role=pl.when(supports).then(pl.lit("chain")).otherwise(_ROLE)
        )
    if "has_usage" in found:
        # Around an agent, the usage is a total.
        has_usage, is_agent = (nodes["role"].eq_missing(role).to_numpy() for role in ("has_usage", "agent"))
        callers = has_usage | nodes["role"].eq_missing("tool").to_numpy()
        is_total = pl.int_range(pl.len()).is_in(pl.Series(ancestors.nearest(callers)[is_agent]).implode())
        settled = pl.when(is_total).then(pl.lit("chain")).otherwise(pl.lit("model"))
        nodes = nodes.with_columns(role=pl.when(_ROLE == "has_usage").then(settled).otherwise(_ROLE))
    if found.isdisjoint(["names_model", "calls_provider"]):
        return nodes
    # A gateway copies the model's name to all its spans, so a span with no more than that yields to a real call.
    inside_call = pl.Series(ancestors.nearest(nodes["role"].eq_missing("model").to_numpy()) != NONE)
    is_call = ~(_ROLE == "model").any().over("trace_id") | ((_ROLE == "calls_provider") & ~inside_call)
    unsure = _ROLE.is_in(["names_model", "calls_provider"])
    return nodes.with_columns(
        role=pl.when(unsure & is_call).then(pl.lit("model")).when(unsure).then(pl.lit("chain")).otherwise(_ROLE)
    )
