"""Put on each call what a person decided about it, as its framework recorded that."""

from collections.abc import Iterator
from typing import Any

import polars as pl

from spangate.trajectory import frames, interrupts
from spangate.trajectory.calls import Calls

_DECISION, _KIND, _START = pl.col("decision"), pl.col("kind"), pl.col("start")
_HAS_SPAN = pl.col("source") == "span"
_ANSWERS = {"action": pl.UInt32, "answer": pl.String, "enforced": pl.Boolean}
# An approval step in which the application itself recorded a decision.
RECORDED = (_KIND == "approval") & _DECISION.is_in(["approved", "rejected"])


def attach(actions: pl.DataFrame, calls: Calls) -> pl.DataFrame:
    """Makes `decision` one of approved, rejected, pending and unknown, or NULL.

    Adds `denied`, for a call that the framework says it did not run; `by_framework`, for a decision that
    it recorded; and `enforced`, where it also acts on it.
    """
    if not (
        frames.has_values(actions["decision"]) or actions["approved"].any() or len(calls.denied) or len(calls.resumes)
    ):
        no = pl.Series([False]).new_from_index(0, len(actions))
        return frames.put(actions, denied=no, by_framework=no, enforced=no).with_row_index("action")
    actions = actions.with_row_index("action").with_columns(
        decision=pl.when(_DECISION.is_in(interrupts.APPROVALS))
        .then(pl.lit("approved"))
        .when(_DECISION.is_in(interrupts.REJECTIONS))
        .then(pl.lit("rejected"))
        .when((_KIND == "tool") & (_DECISION == "unknown"))
        .then(_DECISION)
        .when(_DECISION.is_not_null())
        .then(pl.lit("pending")),
        denied=~_HAS_SPAN & pl.col("read_by").is_not_null() & is_denied(calls),
    )
    answers = pl.DataFrame(list(_answered(actions, calls)) if len(calls.resumes) else [], _ANSWERS, orient="row")
    actions = actions.join(answers.unique("action", keep="last"), on="action", how="left", maintain_order="left")
    native = pl.when("denied").then(pl.lit("rejected")).when("approved").then(pl.lit("approved")).otherwise("answer")
    actions = actions.with_columns(native=pl.when(_KIND == "tool").then(native))
    if actions["native"].is_not_null().any():
        actions = _yield_to_recorded(actions)
    return actions.with_columns(
        decision=pl.coalesce(_DECISION, "native"), by_framework=_DECISION.is_null() & pl.col("native").is_not_null()
    )


def is_denied(calls: Calls) -> pl.Expr:
    """Whether the framework reports a denial for this `run` and `call_id`."""
    if calls.denied.is_empty():
        return pl.lit(False)
    key = pl.format("{} {}", "run", "call_id")
    return key.is_in(calls.denied.select(key).to_series().implode()).fill_null(False)


def _yield_to_recorded(actions: pl.DataFrame) -> pl.DataFrame:
    """Once an application records decisions on a tool, only those approve it: it may tell its framework yes to all."""
    recorded = actions.filter(RECORDED).group_by("run", "name").agg(recorded_from=pl.col("end").min())
    for_any = recorded.filter(pl.col("name").is_null()).select("run", any_from="recorded_from")
    joined = actions.join(recorded, on=["run", "name"], how="left", maintain_order="left").join(
        for_any, on="run", how="left", maintain_order="left"
    )
    overruled = (pl.min_horizontal("recorded_from", "any_from") <= pl.col("end")) & (pl.col("native") != "rejected")
    return actions.with_columns(joined.select(native=pl.when(overruled).then(None).otherwise("native")))


def _answered(actions: pl.DataFrame, calls: Calls) -> Iterator[tuple[int, str, bool]]:
    """A row of `_ANSWERS` for each call that the answer to a pause is about, or may be."""
    tools = actions.filter(_KIND == "tool", ~pl.col("denied"), pl.col("approved").is_null()).sort(
        "start", "span_id", "request"
    )
    waiting = _waiting(tools, calls)
    pauses = actions.filter(_KIND == "approval", _DECISION.is_null()).sort("start", "span_id")
    pauses = pauses.join_asof(
        calls.resumes.select("run", "start", answered_in="row").sort("start"),
        on="start", by="run", strategy="forward", check_sortedness=False,
    )  # fmt: skip
    paused = _grouped(pauses, "answered_in", "call_id", "error_message")
    told = calls.resumes.filter((pl.col("resume") != "null") | pl.col("row").is_in(list(waiting)))
    later = _grouped(tools.filter(pl.col("resumed_in").is_in(told["row"].implode())), "resumed_in", "action")
    for row, resume in told.select("row", "resume").iter_rows():
        if row in waiting:
            asked = [interrupts.Pause(*each) for each in paused.get(row, [])]
            decided = interrupts.decide(resume, asked, [interrupts.Waiting(*each) for each in waiting[row]])
            enforced = interrupts.is_enforced(resume, asked)
            yield from ((action, decision, enforced) for action, decision in decided.items())
        elif interrupts.may_approve_later_calls(resume):
            yield from ((action, "unknown", False) for (action,) in later.get(row, []))


def _waiting(tools: pl.DataFrame, calls: Calls) -> dict[int, list[tuple[Any, ...]]]:
    """By resumed invocation, the calls that it ran or answered before it called a model."""
    models = calls.models.filter(~pl.col("under_tool")).drop_nulls("resumed_in")
    resumes = calls.resumes.select("run", "resume", resumed_in="row", resumed_at="start").join(
        models.group_by("resumed_in").agg(first_model=_START.min()), on="resumed_in", how="left"
    )
    with_span = tools.join(resumes, on="resumed_in", maintain_order="left").filter(
        (pl.col("first_model") > _START).fill_null(True),
        # A sub-agent's call is new. So is one that no model asked for, unless an answer shows that the graph paused.
        (pl.col("asked_at") < pl.col("resumed_at")).fill_null(True),
        pl.col("call_id").is_not_null() | (pl.col("resume") != "null"),
    )
    without = (
        tools.filter(~_HAS_SPAN)
        .drop("resumed_in")
        .join(resumes, left_on=["run", "end"], right_on=["run", "first_model"], maintain_order="left")
    )
    both = pl.concat([with_span, without], how="diagonal_relaxed").with_columns(has_span=_HAS_SPAN)
    return _grouped(both, "resumed_in", "action", "call_id", "name", "arguments", "has_span")


def _grouped(rows: pl.DataFrame, key: str, *columns: str) -> dict[int, list[tuple[Any, ...]]]:
    return rows.drop_nulls(key).select(key, *columns).rows_by_key(key)
