"""A run's tool calls, approvals and hand-offs: those with a span, and those seen only in messages."""

import polars as pl

from spangate.core import duck
from spangate.trajectory import decisions, envelopes, facts, handoffs, messages, pairing, refusals
from spangate.trajectory.calls import Calls


def merge(calls: Calls, turns: pl.DataFrame, inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """One row an action. `asked_in` and `read_by` are the turns that requested it and saw its result."""
    spans, requests = calls.actions, outputs.filter(pl.col("kind") == "call").rename({"text": "arguments"})
    given = pl.concat([spans.select("arguments"), requests.select("arguments")], rechunk=True)
    parsed = facts.query(duck.load(__package__, "arguments.sql"), given)
    spans = spans.rename({"tool": "name"}).with_columns(parsed.head(len(spans))).with_row_index("position")
    requests = requests.with_columns(parsed.slice(len(spans))).with_row_index("request", offset=len(spans))
    if not (opened := envelopes.opened_arguments(spans, requests)).is_empty():
        opened = opened.with_columns(facts.query(duck.load(__package__, "arguments.sql"), opened))
        spans = spans.update(opened, on="position")
    requests = requests.join(messages.responses(requests, inputs, outputs), on="request", maintain_order="left")
    requests = requests.join(turns.select("turn", "trace_id", "span_id", "start", "end", "acting_agent"), on="turn")
    pairs = _pair(spans, requests)
    ran = spans.join(pairs, on="position", how="left").join(
        requests.select("request", "response", "refused", asked_in="turn", asked_at="start", **_prefixed("asked_")),
        on="request",
        how="left",
    )
    unmatched = requests.join(pairs, on="request", how="anti")
    unspanned = handoffs.settle(_from_messages(unmatched, turns), turns)
    found = [_from_spans(ran), unspanned, _refused_on_resuming(calls, turns, inputs, requests)]
    actions = decisions.attach(envelopes.open_results(pl.concat(found, how="diagonal_relaxed")), calls)
    return _with_status(refusals.settle(actions))


def _prefixed(prefix: str) -> dict[str, str]:
    return {prefix + name: name for name in ("id", "name", "arguments", "same", "key_in_arguments")}


def _pair(spans: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    asked = requests.select(
        "run", "start", "name", "same", position="request", asker="turn", call_id="id",
        hands_off=pl.col("name").str.contains(handoffs.NAME),
    )  # fmt: skip
    ran = spans.filter(pl.col("role").is_in(["tool", "handoff"])).select(
        "run", "start", "name", "same", "position", "call_id", hands_off=pl.col("role") == "handoff"
    )
    items = pl.concat([asked, ran], how="diagonal_relaxed").sort("start", "asker", "position", nulls_last=True)
    return pairing.pair(items.rename({"same": "arguments"}))


def _from_spans(ran: pl.DataFrame) -> pl.DataFrame:
    # Some tracers record a lone argument without its name. The request still has it.
    bare = ~pl.col("arguments").str.contains(r"^\s*\{").fill_null(False) & pl.col("asked_arguments").is_not_null()
    # Older LangChain tracers put an object under "output". The model was given it bare.
    result, response = pl.col("result"), pl.col("response")
    enveloped = result == '{"output": ' + response + "}"
    return ran.with_columns(
        *(pl.when(bare).then(f"asked_{n}").otherwise(n).alias(n) for n in ("arguments", "same", "key_in_arguments")),
        # An approval is named for the tool that it is about, if it says.
        name=pl.when((pl.col("role") != "approval") | pl.col("was_tool"))
        .then(pl.coalesce("name", "asked_name", pl.col("span_name").replace("", None)))
        .when(pl.col("decision").is_not_null())
        .then("name"),
        call_id=pl.coalesce("call_id", "asked_id"),
        result=pl.coalesce(pl.when(enveloped).then(response), result, response),
        failed=pl.coalesce("failed", "refused"),
        kind="role",
        source=pl.lit("span"),
        order_end="end",
    )


def _from_messages(requests: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """Such a call ran, if at all, after the turn that asked for it and before the turn that read its result."""
    read = turns.select(read_by="turn", read_at="start")
    return requests.join(read, on="read_by", how="left").select(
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
    found = found.with_columns(facts.query(duck.load(__package__, "arguments.sql"), found.select("arguments")))
    return found.with_row_index("request").join(opening, on="turn").rename({"turn": "read_by"}).with_columns(
        kind=pl.lit("tool"), source=pl.lit("messages"), end="start", order_end="start"
    )  # fmt: skip


def _with_status(actions: pl.DataFrame) -> pl.DataFrame:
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
    stopped = pl.col("status").is_in(["error", "blocked"]) & ~approval
    message, error_type = pl.col("error_message"), pl.col("error_type")
    # A status message that only repeats the type says less than the tool's own reply.
    telling = pl.when(message.ne_missing(error_type)).then(message)
    return actions.with_columns(status=status).with_columns(
        result=pl.when(pl.col("status") == "ok").then(result),
        error_type=pl.when(stopped).then(error_type),
        error_message=pl.when(stopped).then(pl.coalesce(telling, result, message)),
        call_id=pl.when(~pl.col("call_id").str.starts_with(messages.MADE_UP_ID)).then("call_id"),
        idempotency_key=pl.coalesce("idempotency_key", "key_in_arguments"),
    )
