"""A run's tool calls, approvals and hand-offs: those with a span, and those seen only in messages."""

from functools import cache

import polars as pl

from spangate.core import duck
from spangate.trajectory import decisions, envelopes, frames, handoffs, messages, pairing, refusals, statements
from spangate.trajectory.calls import Calls

_OF_TURN = ["turn", "trace_id", "span_id", "start", "end", "acting_agent"]
# The columns of a request that its span is given.
_ASKED = {"asked_in": "turn", "asked_at": "start", "response": "response", "refused": "refused"}
_ASKED |= {f"asked_{name}": name for name in ("id", "name", "arguments", "same", "key_in_arguments")}
_PAIRED_BY = ["run", "start", "name"]


def merge(calls: Calls, turns: pl.DataFrame, inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """One row an action. `asked_in` and `read_by` are the turns that requested it and saw its result."""
    spans, requests = calls.actions, messages.of_kind(outputs, "call")
    parsed = _parse_arguments(spans["arguments"].clone().append(requests["text"]))
    spans = frames.put(spans, name=spans["tool"], **parsed.head(len(spans)).to_dict()).with_row_index("position")
    requests = frames.without(requests, "text").hstack(parsed.slice(len(spans))).with_row_index("request", len(spans))
    if not (opened := envelopes.opened_arguments(spans, requests)).is_empty():
        spans = spans.update(opened.with_columns(_parse_arguments(opened["arguments"])), on="position")
    requests = frames.attach(requests, messages.responses(requests, inputs, outputs), "request")
    requests = frames.attach(requests, turns[_OF_TURN], "turn")
    ran = frames.attach(spans, _pair(spans, requests), "position")
    asked = frames.put(requests[["request"]], **{name: requests[column] for name, column in _ASKED.items()})
    found = [frames.attach(ran, asked, "request").with_columns(**_from_spans())]
    unmatched = frames.where(requests, ~frames.is_among(requests["request"], ran["request"]))
    if not unmatched.is_empty():
        found.append(handoffs.settle(_from_messages(unmatched, turns), turns))
    if not calls.resumes.is_empty():
        found.append(_refused_on_resuming(calls, turns, inputs, requests))
    actions = pl.concat(found, how="diagonal_relaxed") if found[1:] else found[0]
    return _with_status(refusals.settle(decisions.attach(envelopes.open_results(actions), calls)))


def _parse_arguments(texts: pl.Series) -> pl.DataFrame:
    """`arguments` as JSON, `key_in_arguments`, and `same`, which is equal for equal calls."""
    if not frames.has_values(texts):
        return frames.nulls(dict.fromkeys(("arguments", "key_in_arguments", "same"), pl.String()), len(texts))
    return statements.query(duck.load(__package__, "arguments.sql"), texts.rechunk().to_frame("arguments"))


def _pair(spans: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    spans = frames.where(
        spans[[*_PAIRED_BY, "same", "position", "call_id", "role"]], frames.is_any(spans["role"], "tool", "handoff")
    )
    asked = frames.put(
        requests[_PAIRED_BY],
        arguments=requests["same"], position=requests["request"], asker=requests["turn"], call_id=requests["id"],
        hands_off=requests["name"].str.contains(handoffs.NAME),
    )  # fmt: skip
    ran = frames.put(
        spans[_PAIRED_BY],
        arguments=spans["same"], position=spans["position"], asker=frames.null("asker", pl.UInt32(), len(spans)),
        call_id=spans["call_id"], hands_off=spans["role"] == "handoff",
    )  # fmt: skip
    return pairing.pair(asked.vstack(ran).sort("start", "asker", "position", nulls_last=True))


@cache
def _from_spans() -> dict[str, pl.Expr]:
    """The columns of a span that ran, given those of its request."""
    # Some tracers record a lone argument without its name. The request still has it.
    bare = ~pl.col("arguments").str.contains(r"^\s*\{").fill_null(False) & pl.col("asked_arguments").is_not_null()
    # Older LangChain tracers put an object under "output". The model was given it bare.
    result, response = pl.col("result"), pl.col("response")
    enveloped = result == '{"output": ' + response + "}"
    return dict(
        **{n: pl.when(bare).then(f"asked_{n}").otherwise(n) for n in ("arguments", "same", "key_in_arguments")},
        # An approval is named for the tool that it is about, if it says.
        name=pl.when((pl.col("role") != "approval") | pl.col("was_tool"))
        .then(pl.coalesce("name", "asked_name", pl.col("span_name").replace("", None)))
        .when(pl.col("decision").is_not_null())
        .then("name"),
        call_id=pl.coalesce("call_id", "asked_id"),
        result=pl.coalesce(pl.when(enveloped).then(response), result, response),
        failed=pl.coalesce("failed", "refused"),
        kind=pl.col("role"),
        source=pl.lit("span"),
        order_end=pl.col("end"),
        read_by=pl.lit(None, pl.UInt32),
    )


def _from_messages(requests: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """Such a call ran, if at all, after the turn that asked for it and before the turn that read its result."""
    read = frames.of([turns["turn"].alias("read_by"), turns["start"].alias("read_at")])
    return frames.attach(requests, read, "read_by").select(
        "run", "trace_id", "span_id", "acting_agent", "name", "arguments", "same", "key_in_arguments", "request",
        kind=pl.lit("tool"), source=pl.lit("messages"), call_id="id", asked_in="turn", read_by="read_by",
        result="response", failed="refused", start="end", order_end="end",
        end=pl.when(pl.col("read_at").is_not_null()).then(pl.max_horizontal("read_at", "end")),
    )  # fmt: skip


def _refused_on_resuming(
    calls: Calls, turns: pl.DataFrame, inputs: pl.DataFrame, requests: pl.DataFrame
) -> pl.DataFrame:
    """The calls that an earlier run asked for, and that this one opens by refusing. Its history has the requests."""
    opening = turns.filter(pl.col("turn") == pl.col("turn").min().over("run")).drop_nulls("resumed_in")
    opening = opening.select("turn", "trace_id", "span_id", "start", "acting_agent")
    found = messages.just_answered(inputs.join(opening, on="turn", how="semi", maintain_order="left"))
    found = found.join(requests, on=["run", "id"], how="anti", maintain_order="left").rename({"id": "call_id"})
    found = found.join(calls.actions, on=["run", "call_id"], how="anti", maintain_order="left")
    if found.is_empty():
        return pl.DataFrame()
    found = found.filter(decisions.is_denied(calls) | refusals.says_call_was_refused(pl.col("result")))
    found = found.with_columns(_parse_arguments(found["arguments"]))
    return found.with_row_index("request").join(opening, on="turn").rename({"turn": "read_by"}).with_columns(
        kind=pl.lit("tool"), source=pl.lit("messages"), end="start", order_end="start"
    )  # fmt: skip


def _with_status(actions: pl.DataFrame) -> pl.DataFrame:
    status, by_status = _status()
    return actions.with_columns(status=status).with_columns(**by_status)


@cache
def _status() -> tuple[pl.Expr, dict[str, pl.Expr]]:
    """The status, and the columns that follow from it."""
    result, decision, approval = pl.col("result"), pl.col("decision"), pl.col("kind") == "approval"
    status = (
        pl.when(approval & (decision == "approved")).then(pl.lit("ok"))
        .when(approval & (decision == "rejected")).then(pl.lit("blocked"))
        .when(approval).then(pl.lit("requested"))
        .when("blocked").then(pl.lit("blocked"))
        .when("failed").then(pl.lit("error"))
        .when((pl.col("source") == "messages") & pl.col("read_by").is_null()).then(pl.lit("requested"))
        .otherwise(pl.lit("ok"))
    )  # fmt: skip
    stopped = ((pl.col("status") == "error") | (pl.col("status") == "blocked")) & ~approval
    message, error_type = pl.col("error_message"), pl.col("error_type")
    # A status message that only repeats the type says less than the tool's own reply.
    telling = pl.when(message.ne_missing(error_type)).then(message)
    return status, {
        "result": pl.when(pl.col("status") == "ok").then(result),
        "error_type": pl.when(stopped).then(error_type),
        "error_message": pl.when(stopped).then(pl.coalesce(telling, result, message)),
        "call_id": pl.when(~pl.col("call_id").str.starts_with(messages.MADE_UP_ID)).then("call_id"),
        "idempotency_key": pl.coalesce("idempotency_key", "key_in_arguments"),
    }
