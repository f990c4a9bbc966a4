"""Where a run's spans disagree with the steps that were read from them, something was misread."""

from dataclasses import replace

import numpy as np
import polars as pl

from spangate.trajectory import facts, frames, unread_signs, unread_words
from spangate.trajectory.calls import Calls
from spangate.trajectory.tree import Tree

_TOKENS = ("input_tokens", "output_tokens")
_IS_MODEL = pl.col("kind") == "model"
_FOUND = pl.Schema({"run": pl.Int64, "contradiction": pl.String})
_NO_RUNS = pl.Series("run", [], pl.Int64)
_ASKS = pl.col("output").list.eval(pl.element().struct.field("kind") == "call").list.any()
_FOLLOWS = pl.col("start") > pl.col("start").min().over("run")
_FOLLOWED = pl.col("start") < pl.col("start").max().over("run")

LOW_TOTAL = "a token total is below the sum of its parts"
_RESULT = "a model call was given the result of a tool call that did not run"
# How models ask for a tool in plain text, where the framework does not use the provider's tool calls.
_REQUEST_IN_TEXT = r"(?ms)^\W*Action\W*:.*^\W*Action Input\W*:|<(tool_call|function_calls|tool_use)>|<function="


def with_raw_requests(tree: Tree, calls: Calls) -> Calls:
    """Say of each model call whether it `shows_request` for a tool, though none was read from it.

    Where no message at all was read, a request in the input counts too, unless the call opens its run.
    """
    models, attributes = calls.models, tree.columns.attributes
    rows, shows = models["row"].to_numpy(), np.zeros(len(models), bool)
    asks = frames.is_true(models.select(_ASKS).to_series())
    unread = ~frames.is_known(models["input"]) & ~frames.is_known(models["output"])
    if unread.any():
        unread &= frames.is_true(models.select(_FOLLOWS).to_series())
    for among, parts in ((~asks, ("output", "completion")), (unread, ("input", "prompt"))):
        for key in unread_signs.keys_for(attributes, *parts) if among.any() else ():
            if (values := unread_signs.value_at(attributes, key, rows[among])) is not None:
                shows[among] |= frames.is_true(values.str.contains(unread_words.RAW_TOOL_REQUEST))
    return replace(calls, models=frames.put(models, shows_request=shows))


def find(tree: Tree, calls: Calls, steps: pl.DataFrame) -> pl.DataFrame:
    """The first `contradiction` of each run that has one."""
    checks = (
        (_results_without_a_call(calls, steps), _RESULT),
        (_requests_in_text(steps), "the model asked for a tool in plain text, and no tool call is recorded"),
        (_tool_calls_would_not_show(tree, calls), "neither spans nor messages show whether the model called tools"),
        (_low_agent_totals(calls), LOW_TOTAL),
        (_low_call_totals(tree, calls), LOW_TOTAL),
    )
    found = [
        pl.DataFrame({"run": runs, "contradiction": [why] * len(runs)}, _FOUND) for runs, why in checks if len(runs)
    ]
    return pl.concat(found).unique("run", keep="first") if found else frames.nulls(_FOUND, 0)


def _results_without_a_call(calls: Calls, steps: pl.DataFrame) -> pl.Series:
    """The call after an unanswered request heard something new: a user's text, or a result that fits no call."""
    if not (steps["status"] == "requested").any():
        return _NO_RUNS
    waiting = steps.select("run", "trace_id", "acting_agent", "step", "kind", "status", "decision")
    waiting = waiting.filter(pl.col("decision").is_null(), kind="tool", status="requested")
    if waiting.is_empty():
        return waiting["run"]
    steps = steps.filter(pl.col("run").is_in(waiting["run"].implode()))
    # After a pause for a person, the user's next words are their answer.
    waiting = waiting.join(steps.filter(kind="approval"), on="run", how="anti")
    speakers = steps.filter(_IS_MODEL).select("run", "trace_id", "acting_agent", "step", "span_id", "user_input")
    speakers, waiting = (each.with_columns(pl.col("acting_agent").fill_null("")) for each in (speakers, waiting))
    following = waiting.sort("step").join_asof(
        speakers.sort("step"),
        on="step",
        by=["run", "trace_id", "acting_agent"],
        strategy="forward",
        check_sortedness=False,
    )
    inputs = calls.models.join(following, on=["trace_id", "span_id"], how="semi")
    last = inputs.select("run", part=pl.col("input").list.last()).unnest("part").filter(kind="response")
    strays = last.drop_nulls("id").join(steps, left_on=["run", "id"], right_on=["run", "call_id"], how="anti")
    nameless = last.filter(pl.col("id").is_null(), pl.col("name").is_null())
    return pl.concat([following.drop_nulls("user_input")["run"], strays["run"], nameless["run"]])


def _requests_in_text(steps: pl.DataFrame) -> pl.Series:
    """In a run without a tool call, a model wrote one out and was then called again."""
    run = steps["run"]
    followed = frames.is_true(steps["step"] < steps["steps"]) & ~frames.is_among(
        run, run.filter(steps["kind"] != "model")
    )
    said = frames.where(steps[["run", "result"]], followed)
    return said["run"].filter(said["result"].str.contains(_REQUEST_IN_TEXT)) if len(said) else _NO_RUNS


def _tool_calls_would_not_show(tree: Tree, calls: Calls) -> pl.Series:
    """A tracer without tool spans recorded neither a reply nor a finish reason, and the model may have run again."""
    models, actions = calls.models, calls.actions
    silent = ~(
        frames.is_known(models["output"]) | frames.is_known(models["wants_tool"]) | frames.is_true(models["failed"])
    )
    if silent.any():
        silent &= ~frames.is_among(models["run"], actions["run"].filter(actions["role"] == "tool"))
    if not silent.any():
        return _NO_RUNS
    mute = frames.where(models.select("row", "run", followed=_FOLLOWED), silent).sort("row")
    found = facts.read(tree.columns, ["traces_no_tools", "overwritten"], mute["row"].to_numpy())
    return mute.filter(found["traces_no_tools"] & (mute["followed"] | found["overwritten"]))["run"]


def _low_agent_totals(calls: Calls) -> pl.Series:
    """An agent span counts fewer tokens, both in and out, than the model calls directly under it.

    One count alone can differ by cached or thinking tokens, and some frameworks report only their last call.
    """
    counted = frames.is_true((calls.tops["input_tokens"] > 0) & (calls.tops["output_tokens"] > 0))
    if not counted.any():
        return _NO_RUNS
    totals = frames.where(calls.tops, counted).lazy().select(*_TOKENS, above="row")
    own = calls.models[["run", "above", "under_tool", *_TOKENS]].lazy().filter(~pl.col("under_tool"))
    own = own.join(totals, on="above", suffix="_total")
    below = [pl.col(f"{name}_total").first() < pl.col(name).sum() for name in _TOKENS]
    of_one_call = pl.any_horizontal(pl.col(name) == pl.col(f"{name}_total") for name in _TOKENS).any()
    found = own.group_by("run", "above").agg(low=pl.all_horizontal(*below, ~of_one_call))
    return frames.collect(found.filter("low"))["run"]


def _low_call_totals(tree: Tree, calls: Calls) -> pl.Series:
    """A model call's own total is below its input and output, all three as its span wrote them."""
    attributes, models = tree.columns.attributes, calls.models
    low = np.zeros(len(models), bool)
    for total in unread_signs.keys_for(attributes, "total_tokens"):
        for names in (("input", "output"), ("prompt", "completion")):
            keys = [total, *(total.replace("total", name) for name in names)]
            found = [unread_signs.value_at(attributes, key, models["row"].to_numpy()) for key in dict.fromkeys(keys)]
            counts = [values.cast(pl.Float64, strict=False) for values in found if values is not None]
            if len(counts) == 3:
                low |= frames.is_true((counts[0] > 0) & (counts[0] < counts[1] + counts[2]))
    return models["run"].filter(pl.Series(low))
