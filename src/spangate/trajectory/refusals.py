"""Tell a call that a person refused, and that never ran, from one that ran all the same.

A refusal reaches the model in the place of the tool's result. Wording alone makes a refusal only where the
call has no span and the text speaks of the call itself: any tool may answer "denied".
"""

import re

import numpy as np
import polars as pl

from spangate.trajectory import frames, statements
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.decisions import RECORDED
from spangate.trajectory.groups import latest_before

# The `error_type` of a rejected call that may have run.
UNCONFIRMED = "unconfirmed_refusal"

_REFUSED = r"(denied|rejected|declined|refused|cancell?ed|aborted|not (been )?(approved|allowed|executed))"
_PERSON = r"(the |an? )?(user|human|person|operator|reviewer|approver)"
_CALL = r"(the |this )?(tool|function) (call|use|execution|call execution)"
_OF_THE_CALL = rf"(?i)^({_CALL} (was |is |has been )?{_REFUSED}|{_PERSON} (has )?{_REFUSED} {_CALL})\b"
_BY_A_PERSON = (
    rf"(?i)^\W*({_PERSON} (has )?({_REFUSED}|did not approve|said no)|(\w+ ){{0,4}}{_REFUSED} by|not approved)\b"
)
_ONLY_THAT = rf"(?i)^\W*((status|error|result)\W+)?((the )?(action|request|operation|call) (was )?)?{_REFUSED}\W*$"
_ANYWHERE = rf"(?i)\b{_REFUSED}\b|\bapproval\b"
# Tools whose own work such words describe.
_REFUSING_TOOL = r"(?i)cancel|reject|deny|decline|abort|refuse"

_MOST_PAIRS = 1 << 20

_RESULT, _DECISION = pl.col("result"), pl.col("decision")
_HAS_SPAN = pl.col("source") == "span"
_ANSWERED = (pl.col("kind") == "tool") & ~_HAS_SPAN & pl.col("read_by").is_not_null()


def says_call_was_refused(text: pl.Expr) -> pl.Expr:
    """pydantic-ai's and LangChain's default messages, and others of their form."""
    return _reads(text, _OF_THE_CALL)


def may_be_a_refusal(text: str) -> bool:
    return re.search(_ANYWHERE, text) is not None


def settle(actions: pl.DataFrame) -> pl.DataFrame:
    """Sets `blocked` for the calls that were refused, and marks those that may have run as `UNCONFIRMED`."""
    decided = frames.has_values(actions["decision"]) or actions["denied"].any()
    if not (decided or frames.has_values(actions["read_by"])):
        return actions
    actions = actions.with_columns(
        denied=pl.col("denied") | (_ANSWERED & says_call_was_refused(_RESULT)),
        by_a_person=(_reads(_RESULT, _BY_A_PERSON) & ~_reads(pl.col("name"), _REFUSING_TOOL))
        | says_call_was_refused(_RESULT),
    )
    if not (decided or actions["by_a_person"].any()):
        return actions
    rejected = (_DECISION == "rejected") | pl.col("action").is_in(_rejected_in_a_step(actions).implode())
    actions = actions.with_columns(
        rejected=(pl.col("kind") != "approval") & (rejected | pl.col("denied")).fill_null(False)
    )
    fate = _fate(actions) if actions["rejected"].any() else pl.lit(None, pl.String)
    actions = actions.with_columns(fate=pl.when("rejected").then(fate))
    stopped = pl.col("fate").is_in(["refused", "unconfirmed"]).fill_null(False)
    unexplained = _ANSWERED & pl.col("by_a_person") & _DECISION.is_null()
    return actions.with_columns(
        blocked=pl.col("blocked") | stopped,
        error_type=pl.when(pl.col("fate") == "unconfirmed").then(pl.lit(UNCONFIRMED)).otherwise("error_type"),
        decision=pl.when(stopped)
        .then(pl.lit("rejected"))
        .when(unexplained)
        .then(pl.lit("unknown"))
        .otherwise(_DECISION),
    )


def _fate(actions: pl.DataFrame) -> pl.Expr:
    """What became of a rejected call: `refused`, `ran` or `unconfirmed`."""
    refused, ran, unconfirmed = map(pl.lit, ("refused", "ran", "unconfirmed"))
    call = pl.format("{} {}", "run", "call_id")
    # A call would have left a span had it run, if it left one when it paused, or the run's other calls did.
    was_traced = call.is_in(actions.filter(kind="approval").select(call).to_series().drop_nulls().implode())
    was_traced |= (_HAS_SPAN & (pl.col("kind") == "tool")).any().over("run")
    plainly = pl.col("by_a_person") | (_reads(_RESULT, _ONLY_THAT) & ~_reads(pl.col("name"), _REFUSING_TOOL))
    hinted, is_data = _reads(_RESULT, _ANYWHERE), _reads(_RESULT, r"^\s*[\[{]")
    return (
        pl.when(pl.col("denied") | pl.col("blocked") | (~_HAS_SPAN & pl.col("enforced"))).then(refused)
        # The graph went on to the tool after the node that had asked.
        .when(_HAS_SPAN & pl.col("by_framework") & ~pl.col("in_paused_node") & ~pl.col("by_a_person")).then(ran)
        .when(plainly).then(refused)
        .when(is_data & ~hinted).then(ran)
        .when(~_HAS_SPAN).then(pl.when(was_traced).then(refused).otherwise(unconfirmed))
        # A tool that asks for itself runs again to hear the answer, and may then return anything.
        .when(pl.col("by_framework") | hinted).then(unconfirmed)
        .when(_RESULT.is_not_null()).then(ran)
        .when("succeeded").then(unconfirmed)
        .otherwise(refused)
    )  # fmt: skip


def _rejected_in_a_step(actions: pl.DataFrame) -> pl.Series:
    """The `action` of each call that may not have run, and on which the last recorded decision is a rejection."""
    recorded = actions.filter(RECORDED).filter((_DECISION == "rejected").any().over("run"))
    if recorded.is_empty():
        return actions["action"].clear()
    calls = actions.filter(_ANSWERED | pl.col("by_a_person"), pl.col("kind") == "tool", _DECISION.is_null())
    calls = calls[["action", "run", "name", "arguments", "end"]]
    recorded = recorded[["run", "name", "arguments", "end", "decision", "span_id"]].sort("run", "end", "span_id")
    last = _last_about(calls, recorded)
    return calls["action"].filter(frames.take_values(recorded["decision"], last) == "rejected")


def _last_about(calls: pl.DataFrame, recorded: pl.DataFrame) -> np.ndarray:
    """For each call, the last decision before its end that may be about it, or NONE. `recorded` is in time order.

    That is nearly always one of the last few, so the search goes back a window at a time.
    """
    run, run_of_decision = calls["run"].to_numpy(), recorded["run"].to_numpy()
    newest = latest_before(run, calls["end"], run_of_decision, recorded["end"])
    # A decision without a time sorts first in its run, and is before no call.
    run_of_decision = np.where(frames.is_known(recorded["end"]), run_of_decision, NONE)
    last, width = np.full(len(calls), NONE), 4
    while len(open_ := np.flatnonzero((last == NONE) & (newest >= 0) & (run_of_decision[newest.clip(0)] == run))):
        call, decision = np.repeat(open_, width), (newest[open_, None] - np.arange(width)).ravel()
        fits = (decision >= 0) & (run_of_decision[decision.clip(0)] == run[call])
        call, decision = call[fits], decision[fits]
        fits = ~frames.is_true(
            frames.take_values(calls["name"], call) != frames.take_values(recorded["name"], decision)
        )
        call, decision = call[fits], decision[fits]
        pairs = frames.put(
            frames.take(calls[["arguments"]], call), seen=frames.take_values(recorded["arguments"], decision)
        )
        fits = ~frames.is_true(
            statements.query("SELECT try(NOT json_contains(arguments, seen)) FROM input", pairs).to_series()
        )
        np.maximum.at(last, call[fits], decision[fits])
        newest, width = newest - width, min(4 * width, _MOST_PAIRS // len(open_) + 1)
    return last


def _reads(text: pl.Expr, pattern: str) -> pl.Expr:
    return text.str.contains(pattern).fill_null(False)
