"""Hand-offs that have no span. To the model one is a tool, and a real tool may be named like one too."""

import polars as pl

from spangate.trajectory import frames

NAME = r"(?i)^(transfer|handoff|hand_off)_to_"

# What OpenAI Agents and LangGraph reply in the tool's place.
_IGNORED = "^Multiple handoffs detected"
_DONE = r'^(\{\s*"assistant"\s*:\s*"[^"]*"\s*\}$|Successfully transferred (back )?to [\w -]+$)'


def settle(unspanned: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """Of the calls seen only in messages, mark those after which the named agent ran, or whose reply says so."""
    named = frames.where(unspanned.with_row_index(), frames.is_true(unspanned["name"].str.contains(NAME)))
    if named.is_empty():
        return unspanned
    target = pl.coalesce(pl.col("arguments").str.json_path_match("$.agent_name"), pl.col("name").str.replace(NAME, ""))
    later = turns.select("run", taken_up_in="turn", agent=_plain(pl.col("acting_agent"))).drop_nulls()
    followed = (
        named.select("index", "run", after=pl.col("asked_in") + 1, agent=_plain(target))
        .sort("after")
        .join_asof(
            later,
            left_on="after",
            right_on="taken_up_in",
            by=["run", "agent"],
            strategy="forward",
            check_sortedness=False,
        )
        .select("index", "taken_up_in")
    )
    result, taken_up_in = pl.col("result"), pl.col("taken_up_in")
    ignored = result.str.contains(_IGNORED).fill_null(False)
    hands_off = pl.col("name").str.contains(NAME) & (taken_up_in.is_not_null() | ignored | result.str.contains(_DONE))
    return (
        unspanned.with_row_index()
        .join(followed, on="index", how="left", maintain_order="left")
        .with_columns(
            kind=pl.when(hands_off).then(pl.lit("handoff")).otherwise("kind"),
            read_by=pl.when(~ignored).then(pl.coalesce("read_by", taken_up_in)),
        )
        .drop("index", "taken_up_in")
    )


def _plain(name: pl.Expr) -> pl.Expr:
    return name.str.to_lowercase().str.replace_all(r"[\W_]", "")
