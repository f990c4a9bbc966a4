"""Put a run's calls in order, and say how each relates to the others."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from spangate.trajectory import actions, frames, messages, python_results, text_calls
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.calls import Calls
from spangate.trajectory.groups import Groups, latest_before, opens
from spangate.trajectory.turns import with_earlier_answers

_ORDER = ["run", "start", "order_end", "span_id", "request"]
_ANSWER_TOOLS = ["final_answer", "final_output", "final_result"]
# The columns of a turn that its step keeps, and those of an action.
_OF_TURN = ["run", "turn", "trace_id", "span_id", "start", "end", "acting_agent", "user_input", "cost_usd"]
_OF_TURN += ["input_tokens", "output_tokens", "model", "provider", "framework", "framework_version"]
_OF_TURN += ["has_requests", "has_input", "wants_tool", "garbled", "shows_request"]
_OF_ACTION = ["run", "trace_id", "span_id", "start", "end", "acting_agent", "cost_usd", "kind", "name", "source"]
_OF_ACTION += ["arguments", "same", "result", "status", "error_type", "error_message", "call_id", "idempotency_key"]
_OF_ACTION += ["approver", "decision", "order_end", "request", "asked_in", "read_by"]

# What makes two calls of a tool the same. Where both do, the last counts.
_ALIKE = ["same", "idempotency_key"]
_BEFORE = [pl.col("row").shift().over("run", "kind", "name", alike).alias(alike) for alike in _ALIKE]
_OPENING = pl.col("user_input").str.join("\n").alias("opening")


@dataclass(frozen=True)
class Steps:
    rows: pl.DataFrame
    # `run`, `final_answer` and `earlier_answers`, for the runs that have one.
    answers: pl.DataFrame
    # `run` and `user_request`, likewise.
    requests: pl.DataFrame


def order(calls: Calls) -> Steps:
    turns = speakers_of(calls)
    inputs, outputs = messages.parts(turns, "input"), messages.parts(turns, "output")
    inputs, outputs = text_calls.read(calls, inputs, outputs)
    outputs = outputs.vstack(messages.recalled(turns, inputs, outputs))
    is_model, is_aside = frames.is_any(turns["role"], "model"), turns["under_tool"].to_numpy()
    turns = frames.put(
        frames.without(turns, "input", "output"),
        has_requests=frames.is_among(turns["turn"], messages.open_requests(outputs)["turn"]),
        has_input=frames.is_known(turns["input"]),
    )
    turns = frames.attach(turns, messages.answers(outputs, turns["turn"].filter(turns["role"] != "model")), "turn")
    # An agent span stands in for the model calls only where there are none.
    asks = is_model | ~frames.is_among(turns["run"], calls.models["run"])
    acted = actions.merge(calls, frames.where(turns, asks), _parts_of(inputs, asks), _parts_of(outputs, asks))
    is_answer = _is_answer_tool(acted, turns)
    given = _given_answers(frames.where(acted, is_answer))
    acted = python_results.as_json(frames.where(acted[_OF_ACTION], ~is_answer))

    # What a tool tells a model of its own is not the user's word.
    heard = _parts_of(inputs, ~is_aside)
    turns = frames.attach(turns, messages.user_words(heard), "turn")
    rows = _relate(frames.stack(_model_steps(frames.where(turns, is_model)), acted))
    speakers = frames.where(turns, ~is_aside)
    answers = with_earlier_answers(_final_answers(speakers, given, rows), speakers, inputs, given)
    rows = _with_opening(rows, frames.where(turns[["run", "start", "user_input"]], ~is_model))
    return Steps(rows, answers, messages.user_requests(heard))


def speakers_of(calls: Calls) -> pl.DataFrame:
    """Every span that can carry messages, numbered in time order."""
    turns = frames.stack(calls.models, calls.tops)
    return turns.sort("run", "start", "end", "span_id", nulls_last=True).with_row_index("turn")


def _parts_of(parts: pl.DataFrame, turns: np.ndarray) -> pl.DataFrame:
    """The parts of the messages of the turns in the mask."""
    return frames.where(parts, turns[parts["turn"].to_numpy()])


def _is_answer_tool(acted: pl.DataFrame, turns: pl.DataFrame) -> np.ndarray:
    """Which actions call a pretend tool, through which a framework has the model give its final answer."""
    if not frames.has_values(turns["answer_tools"]):
        return np.zeros(len(acted), bool)
    tools = turns.select("run", name="answer_tools").explode("name").drop_nulls()
    numbered = acted[["run", "name"]].with_row_index()
    return frames.is_among(numbered["index"], numbered.join(tools, on=["run", "name"], how="semi")["index"])


def _given_answers(answering: pl.DataFrame) -> pl.DataFrame:
    """The `answer` in each call of a pretend tool that did not fail."""
    answering = frames.where(answering, frames.is_true(answering["status"] != "error"))
    result = frames.only(answering["result"], frames.is_any(answering["source"], "span"))
    answer = frames.coalesce([result, answering["arguments"]], "answer", len(answering))
    return frames.put(answering[["run", "span_id"]], end=answering["order_end"], answer=answer)


def _model_steps(models: pl.DataFrame) -> pl.DataFrame:
    failed = frames.is_true(models["failed"])
    return frames.put(
        models[_OF_TURN],
        **{name: frames.only(models[name], failed) for name in ("error_type", "error_message")},
        kind=frames.repeat("model", len(models)),
        name=frames.coalesce([models["model"], models["span_name"]], "name", len(models)),
        result=models["said"],
        status=frames.text("error").zip_with(pl.Series(failed), frames.text("ok")),
        source=frames.repeat("span", len(models)),
        order_end=models["end"],
    )


def _relate(steps: pl.DataFrame) -> pl.DataFrame:
    request = np.where(frames.is_any(steps["source"], "messages"), frames.numbers(steps["request"]), 0)
    steps = frames.put(steps, request=request).sort(_ORDER, nulls_last=True)
    runs = Groups(steps["run"].to_numpy())
    step = np.arange(1, len(steps) + 1) - runs.spread(runs.first_rows)
    count, turns = runs.spread(runs.count(step > 0)), frames.numbers(steps["turn"])

    def step_at(rows: np.ndarray, otherwise: np.ndarray | int) -> np.ndarray:
        return np.where(rows == NONE, otherwise, step[rows])

    def step_of(turn: str) -> np.ndarray:
        return step_at(frames.places(frames.numbers(steps[turn]), turns), NONE)

    # With time and the rows reversed, this is the first step of the run that starts once a step has ended.
    mirrored = latest_before(runs.of_row, steps["end"] * -1, runs.of_row[::-1], steps["start"].reverse() * -1)
    following = step_at(np.where(mirrored == NONE, NONE, len(steps) - 1 - mirrored), count + 1)
    following[~frames.is_known(steps["end"])] = NONE
    steps = frames.put(
        steps,
        step=step,
        steps=count,
        requested_by=frames.positions(step_of("asked_in")),
        ended_before=np.max([following, step_of("read_by"), step + 1], axis=0),
    )
    return frames.put(steps, retry_of=frames.positions(_retry_of(steps)))


def _retry_of(steps: pl.DataFrame) -> np.ndarray:
    """A call retries the one before it with the same tool and arguments, or key, if that one failed."""
    failed, retried = frames.is_any(steps["status"], "error"), np.full(len(steps), NONE)
    if not failed.any():
        return retried
    step, ended_before = steps["step"].to_numpy(), steps["ended_before"].to_numpy()
    rows = np.flatnonzero(frames.is_among(steps["run"], steps["run"].filter(pl.Series(failed))))
    calls = frames.put(frames.take(steps[["run", "kind", "name", *_ALIKE]], rows), row=rows)
    for before in calls.select(_BEFORE).get_columns():
        comparable = frames.is_known(calls[before.name]) | frames.is_any(calls["kind"], "model")
        previous = frames.numbers(before)
        retries = comparable & (previous != NONE) & failed[previous] & (ended_before[previous] <= step[rows])
        retried[rows[retries]] = step[previous[retries]]
    return retried


def _with_opening(steps: pl.DataFrame, agents: pl.DataFrame) -> pl.DataFrame:
    """The user's words on the agent's own span belong to the first step of that turn."""
    agents = frames.where(agents, frames.is_known(agents["user_input"]))
    if agents.is_empty():
        return steps
    said = frames.put(agents, step=_first_steps(steps, agents)).group_by("run", "step").agg(_OPENING)
    opening = steps[["run", "step"]].join(said, on=["run", "step"], how="left", maintain_order="left")["opening"]
    own = steps["user_input"]
    return frames.put(
        steps, user_input=frames.coalesce([opening + frames.text("\n") + own, opening, own], "user_input", len(steps))
    )


def _first_steps(steps: pl.DataFrame, agents: pl.DataFrame) -> np.ndarray:
    """For each agent span, the first step that had not ended when it began, or else the run's last step."""
    runs, step = agents["run"].to_numpy(), steps["step"].to_numpy()
    if agents["run"].is_unique().all() or steps.is_empty():
        return np.ones(len(agents), step.dtype)
    all_ended = steps.select(pl.col("end").cum_max().over("run")).to_series()
    before = latest_before(runs, agents["start"], steps["run"].to_numpy(), all_ended)
    following = np.minimum(step[before] + 1, steps["steps"].to_numpy()[before])
    # A run's first words open it, whatever the clocks say.
    return np.where((before == NONE) | agents["run"].is_first_distinct().to_numpy(), 1, following)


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


def _final_answers(speakers: pl.DataFrame, given: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """The agent span's own output, else an answer given through a pretend tool, else the last model text."""
    is_model = frames.is_any(speakers["role"], "model")
    # What a model says beside a tool request is no answer.
    asks = speakers["has_requests"].to_numpy() | frames.is_true(speakers["wants_tool"])
    said = frames.put(speakers[given.columns], preference=np.where(is_model, 0, 2))
    options = frames.where(said, ~(is_model & asks)).vstack(frames.put(given, preference=np.ones(len(given), np.int64)))
    options = frames.where(options, frames.is_known(options["answer"]))
    options = options.sort("run", "preference", "end", "span_id", maintain_order=True)
    options = frames.where(options, opens(options["run"].to_numpy()[::-1])[::-1])
    finals = frames.put(options[["run"]], final_answer=options["answer"])
    if not frames.is_any(steps["name"], *_ANSWER_TOOLS).any():
        return finals
    return finals.vstack(_closing_answers(steps).join(finals, on="run", how="anti"))
