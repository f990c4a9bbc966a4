"""What the agent answered in the turns of a conversation before its last."""

import numpy as np
import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.ancestors import NONE
from spangate.trajectory.groups import combined, latest_before

_SAID = ["run", "end", "answer"]
_OF_AGENT = [*_SAID, "trace", "start"]
_OF_MODEL = [*_OF_AGENT, "turn", "said", "failed", "has_input", "has_requests", "wants_tool"]
_EARLIER = pl.col("answer").unique(maintain_order=True).alias("earlier_answers")
_NONE_EARLIER = pl.DataFrame(schema={"run": pl.Int64, "earlier_answers": pl.List(pl.String)})


def with_earlier_answers(
    finals: pl.DataFrame, speakers: pl.DataFrame, inputs: pl.DataFrame, given: pl.DataFrame
) -> pl.DataFrame:
    """Add `earlier_answers` to each run's `final_answer`. An entry is NULL for a turn whose answer was not recorded.

    `speakers` are the model calls and the outermost agent spans in time order, and `inputs` the parts of their input
    messages. `given` are the answers that came through pretend tools.
    """
    is_model = frames.is_any(speakers["role"], "model")
    agents, models = frames.where(speakers[_OF_AGENT], ~is_model), frames.where(speakers[_OF_MODEL], is_model)
    # A model call belongs to the agent span that started last before it in its trace.
    place = combined(speakers["run"].to_numpy(), speakers["trace"].to_numpy())
    invocation = latest_before(place[is_model], models["start"], place[~is_model], agents["start"])
    has_answer = frames.is_known(agents["answer"])
    # An agent span without output says nothing of its own where a model call inside it does.
    silent = ~has_answer & (frames.places(np.arange(len(agents)), invocation) == NONE)
    if silent.any():
        silent &= ~_wraps_another_agent(agents)
    ends_turn = _ends_a_turn(
        models, inputs, combined(place[is_model], invocation), np.append(has_answer, False)[invocation]
    )
    said = frames.where(models[_SAID], ends_turn).vstack(frames.where(agents[_SAID], has_answer | silent))
    said = frames.attach(said.vstack(given[_SAID]), finals, "run")
    answer, final = said["answer"], said["final_answer"]
    differs = frames.is_true(answer != final) | (frames.is_known(answer) != frames.is_known(final))
    earlier = frames.where(said, differs & frames.is_among(said["run"], finals["run"]))
    found = (
        frames.collect(earlier.lazy().sort("end", "answer").group_by("run").agg(_EARLIER))
        if len(earlier)
        else _NONE_EARLIER
    )
    return frames.attach(finals, found, "run")


def _wraps_another_agent(agents: pl.DataFrame) -> np.ndarray:
    """A framework's span around its agent's span is the same turn."""
    end, place = pl.col("end"), ("run", "trace")
    timed = agents.with_row_index().lazy().drop_nulls(["start", "end"]).sort("start", "end", descending=[False, True])
    wraps = (end.cum_min(reverse=True).shift(-1).over(place) <= end) | (pl.len().over(*place, "start", "end") > 1)
    found: np.ndarray = frames.places(
        np.arange(len(agents)), frames.numbers(frames.collect(timed.filter(wraps))["index"])
    )
    return np.asarray(found != NONE)


def _ends_a_turn(
    models: pl.DataFrame, inputs: pl.DataFrame, invocation: np.ndarray, overruled: np.ndarray
) -> np.ndarray:
    """The model calls whose text the user got. A plan or a draft is followed by a call that hears nothing new.

    The calls that are `overruled` are in an agent span that has an output of its own.
    """
    answers, worked = frames.is_known(models["answer"]), ~frames.is_true(models["failed"])
    only_thinks = frames.is_known(models["said"]) & ~answers
    speaks = worked & ~(models["has_requests"].to_numpy() | frames.is_true(models["wants_tool"]) | only_thinks)
    rows = np.flatnonzero(worked)
    rows = rows[np.argsort(invocation[rows], kind="stable")]
    following = np.full(len(models), NONE)
    following[rows[:-1]] = np.where(invocation[rows[:-1]] == invocation[rows[1:]], rows[1:], NONE)
    is_last = following == NONE
    # The agent span's own output replaces the last model text, which a guardrail may have held back.
    ends = is_last & ~overruled
    if (speaks & ~is_last).any():
        heard = frames.attach(models[["turn"]], _heard(inputs), "turn")["heard"]
        heard_next = frames.take_values(heard, following)
        user_replies = frames.is_known(heard_next) & ~frames.is_true(heard_next == heard)
        # Without the next call's input, a reply of the user cannot be ruled out.
        ends |= ~is_last & (user_replies | ~models["has_input"].to_numpy()[following] & answers)
    return np.asarray(ends & speaks)


def _heard(inputs: pl.DataFrame) -> pl.DataFrame:
    """For each turn whose input has words of the user, a hash of them all."""
    is_user = frames.is_true((inputs["kind"] == "text") & (inputs["role"] == "user"))
    return frames.where(inputs[["turn", "text"]], is_user).group_by("turn").agg(heard=pl.col("text").hash().sum())
