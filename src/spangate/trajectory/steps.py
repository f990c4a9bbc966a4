"""Put a run's calls in order, and say how each relates to the others."""

from dataclasses import dataclass

import polars as pl

from spangate.trajectory import actions, messages, python_results, text_calls
from spangate.trajectory.calls import Calls
from spangate.trajectory.turns import with_earlier_answers

_ORDER = ["run", "start", "order_end", "span_id", "request"]
_ANSWER_TOOLS = ["final_answer", "final_output", "final_result"]


@dataclass(frozen=True)
class Steps:
    rows: pl.DataFrame
    # `run`, `final_answer` and `earlier_answers`, for the runs that have one.
    answers: pl.DataFrame


def order(calls: Calls) -> Steps:
    turns = _turns(calls)
    inputs, outputs = messages.parts(turns, "input"), messages.parts(turns, "output")
    inputs, outputs = text_calls.read(calls, inputs, outputs)
    outputs = pl.concat([outputs, messages.recalled(turns, inputs, outputs)])
    turns = turns.with_columns(
        has_requests=pl.col("turn").is_in(messages.open_requests(outputs)["turn"].implode()),
        has_input=pl.col("input").is_not_null(),
    )
    agent_turns = turns.filter(pl.col("role") != "model")["turn"]
    turns = turns.drop("input", "output").join(messages.answers(outputs, agent_turns), on="turn", how="left")
    # An agent span stands in for the model calls only where there are none.
    asking = turns.filter((pl.col("role") == "model") | ~pl.col("run").is_in(calls.models["run"].implode()))
    acted = actions.merge(
        calls,
        asking,
        *(p.filter(pl.col("turn").is_in(asking["turn"].implode())) for p in (inputs, outputs)),
    )
    answer_tools = turns.select("run", name="answer_tools").explode("name").drop_nulls().unique()
    answering = acted.join(answer_tools, on=["run", "name"], how="semi")
    acted = python_results.as_json(acted.join(answer_tools, on=["run", "name"], how="anti"))

    # What a tool tells a model of its own is not the user's word.
    heard = inputs.join(
        turns.filter(~pl.col("under_tool").fill_null(False)), on="turn", how="semi", maintain_order="left"
    )
    turns = turns.join(messages.user_words(heard), on="turn", how="left")
    rows = _relate(pl.concat([_model_steps(turns), acted], how="diagonal_relaxed"))
    finals = _final_answers(turns, answering)
    finals = pl.concat([finals, _closing_answers(rows).join(finals, on="run", how="anti")])
    answers = with_earlier_answers(finals, turns, inputs, answering)
    return Steps(_with_opening(rows, turns), answers)


def _turns(calls: Calls) -> pl.DataFrame:
    """Every span that can carry messages, numbered in time order."""
    turns = pl.concat([calls.models, calls.tops], how="diagonal_relaxed")
    return turns.sort("run", "start", "end", "span_id", nulls_last=True).with_row_index("turn")


def _model_steps(turns: pl.DataFrame) -> pl.DataFrame:
    failed = pl.col("failed").fill_null(False)
    return turns.filter(pl.col("role") == "model").with_columns(
        pl.when(failed).then(pl.col("error_type", "error_message")),
        kind=pl.lit("model"),
        name=pl.coalesce("model", "span_name"),
        result="said",
        status=pl.when(failed).then(pl.lit("error")).otherwise(pl.lit("ok")),
        source=pl.lit("span"),
        order_end="end",
    )


def _relate(steps: pl.DataFrame) -> pl.DataFrame:
    request = pl.when(pl.col("source") == "messages").then("request").otherwise(0)
    steps = steps.with_columns(request=request).sort(_ORDER, nulls_last=True)
    first = pl.when(pl.col("run").ne_missing(pl.col("run").shift())).then(pl.int_range(pl.len())).forward_fill()
    steps = steps.with_columns(step=pl.int_range(1, pl.len() + 1) - first, steps=pl.len().over("run"))
    turns = steps.select("turn", "step").drop_nulls()

    def step_of(turn: str) -> pl.Expr:
        return pl.col(turn).replace_strict(turns["turn"], turns["step"], default=None, return_dtype=pl.Int64)

    starts = steps.select("run", end="start", next="step").drop_nulls().unique(["run", "end"], keep="first")
    after = (
        steps.select("run", "end")
        .with_row_index()
        .sort("end")
        .join_asof(starts.sort("end"), on="end", by="run", strategy="forward", check_sortedness=False)
        .sort("index")
    )
    following = pl.when(pl.col("end").is_not_null()).then(pl.coalesce(after["next"], pl.col("steps") + 1))
    steps = steps.with_columns(
        requested_by=step_of("asked_in"),
        ended_before=pl.max_horizontal(following, step_of("read_by"), pl.col("step") + 1),
    )
    failed = (steps["status"] == "error").any()
    return steps.with_columns(retry_of=_retry_of() if failed else pl.lit(None, pl.Int64))


def _retry_of() -> pl.Expr:
    """A call retries the one before it with the same tool and arguments, or key, if that one failed."""
    options = []
    for alike in ("idempotency_key", "same"):
        previous = [pl.col(n).shift().over("run", "kind", "name", alike) for n in ("status", "ended_before", "step")]
        retries = (previous[0] == "error") & (previous[1] <= pl.col("step"))
        options.append(pl.when(retries & (pl.col(alike).is_not_null() | (pl.col("kind") == "model"))).then(previous[2]))
    return pl.coalesce(options)


def _with_opening(steps: pl.DataFrame, turns: pl.DataFrame) -> pl.DataFrame:
    """The user's words on the agent's own span belong to the first step."""
    on_agent = turns.filter(pl.col("role") != "model").drop_nulls("user_input").sort("turn")
    opening = on_agent.group_by("run").agg(opening=pl.col("user_input").str.join("\n"))
    words = pl.concat_str(pl.when(pl.col("step") == 1).then("opening"), "user_input", separator="\n", ignore_nulls=True)
    said = steps.select("run", "step", "user_input").join(opening, on="run", how="left", maintain_order="left")
    return steps.with_columns(said.select(user_input=words.replace("", None)))


def _closing_answers(steps: pl.DataFrame) -> pl.DataFrame:
    """What a run's last step gives, if its tool is named for answering. It stays a step: the tool may be real."""
    closing = steps.filter(
        pl.col("name").is_in(_ANSWER_TOOLS),
        pl.col("step") == pl.col("steps"),
        pl.col("status").is_in(["ok", "requested"]),
        # Otherwise it is a sub-agent's, inside a longer call.
        pl.col("end").is_null() | (pl.col("end") == pl.col("end").max().over("run")),
        kind="tool",
    )
    # The result may be no more than a receipt.
    answer = pl.coalesce(pl.col("arguments").str.json_path_match("$.answer"), "arguments", "result")
    return closing.select("run", final_answer=answer)


def _final_answers(turns: pl.DataFrame, answering: pl.DataFrame) -> pl.DataFrame:
    """The agent span's own output, else an answer given through a pretend tool, else the last model text."""
    # What a model says beside a tool request is no answer.
    asks = pl.col("has_requests") | pl.col("wants_tool").fill_null(False)
    said = turns.filter(~pl.col("under_tool").fill_null(False), (pl.col("role") != "model") | ~asks).select(
        "run",
        "end",
        "span_id",
        final_answer="answer",
        preference=pl.when(pl.col("role") == "model").then(0).otherwise(2),
    )
    given = answering.filter(pl.col("status") != "error").select(
        "run", "span_id", end="order_end", preference=pl.lit(1),
        final_answer=pl.coalesce(pl.when(pl.col("source") == "span").then("result"), "arguments"),
    )  # fmt: skip
    options = pl.concat([said, given], how="diagonal_relaxed").drop_nulls("final_answer")
    return options.sort("preference", "end", "span_id").group_by("run").agg(pl.col("final_answer").last())
