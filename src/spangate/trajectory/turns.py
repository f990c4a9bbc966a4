"""What the agent answered in the turns of a conversation before its last."""

import polars as pl

_IS_MODEL = pl.col("role") == "model"


def with_earlier_answers(
    finals: pl.DataFrame, speakers: pl.DataFrame, inputs: pl.DataFrame, answering: pl.DataFrame
) -> pl.DataFrame:
    """Add `earlier_answers` to each run's `final_answer`. An entry is NULL for a turn whose answer was not recorded.

    `speakers` are the model calls and the outermost agent spans, and `inputs` the parts of their input messages.
    `answering` are the calls of pretend tools through which an agent answers.
    """
    speakers = speakers.filter(~pl.col("under_tool").fill_null(False))
    agents = speakers.filter(~_IS_MODEL).select("run", "trace_id", "start", "end", "answer", invocation="turn")
    models = _in_invocations(speakers.filter(_IS_MODEL), agents)
    given = answering.filter(pl.col("status") != "error").select(
        "run", end="order_end", answer=pl.coalesce(pl.when(pl.col("source") == "span").then("result"), "arguments")
    )
    # An agent span without output says nothing of its own where a model call inside it does.
    own = agents.filter(pl.col("answer").is_not_null() | ~pl.col("invocation").is_in(models["invocation"].implode()))
    own = own.filter(pl.col("answer").is_not_null() | ~_wraps_another_agent(own, agents))
    said = pl.concat([_ending_a_turn(models, inputs), own, given], how="diagonal_relaxed").select(
        "run", "end", "answer"
    )
    earlier = (
        said.join(finals, on="run", how="left")
        .filter(pl.col("answer").ne_missing(pl.col("final_answer")))
        .sort("end", "answer")
        .group_by("run")
        .agg(earlier_answers=pl.col("answer").unique(maintain_order=True))
    )
    return finals.join(earlier, on="run", how="left")


def _wraps_another_agent(some: pl.DataFrame, agents: pl.DataFrame) -> pl.Expr:
    """A framework's span around its agent's span is the same turn."""
    inside = (pl.col("start") <= pl.col("start_inner")) & (pl.col("end_inner") <= pl.col("end"))
    pairs = some.filter(pl.col("answer").is_null()).join(agents, on=["run", "trace_id"], suffix="_inner")
    wrapping = pairs.filter(inside, pl.col("invocation") != pl.col("invocation_inner"))
    return pl.col("invocation").is_in(wrapping["invocation"].implode())


def _in_invocations(models: pl.DataFrame, agents: pl.DataFrame) -> pl.DataFrame:
    """Each model call with the agent span that started last before it in its trace, and that span's output."""
    around = agents.drop_nulls("start").select("run", "trace_id", "start", "invocation", agent_answer="answer")
    only_thinks = models["said"].is_not_null() & models["answer"].is_null()
    return (
        models.select("run", "trace_id", "turn", "start", "end", "answer", "failed", "has_input")
        .with_columns(asks=models["has_requests"] | models["wants_tool"].fill_null(False) | only_thinks)
        .sort("start")
        .join_asof(around.sort("start", "invocation"), on="start", by=["run", "trace_id"], check_sortedness=False)
        .sort("turn")
    )


def _ending_a_turn(models: pl.DataFrame, inputs: pl.DataFrame) -> pl.DataFrame:
    """The model calls whose text the user got. A plan or a draft is followed by a call that hears nothing new."""
    words = inputs.filter(kind="text", role="user").group_by("turn").agg(heard=pl.col("text").hash().sum())
    models = models.join(words, on="turn", how="left", maintain_order="left").filter(~pl.col("failed").fill_null(False))
    # Sorting and shifting is several times as fast as a window over so many small groups.
    group = ["run", "trace_id", "invocation"]
    models = models.sort(*group, "turn")
    models = models.with_columns(
        goes_on=pl.all_horizontal(pl.col(key).eq_missing(pl.col(key).shift(-1)) for key in group)
    )

    def following(name: str) -> pl.Expr:
        return pl.when("goes_on").then(pl.col(name).shift(-1))

    is_last = following("turn").is_null()
    user_replies = following("heard").is_not_null() & following("heard").ne_missing(pl.col("heard"))
    # Without the next call's input, a reply of the user cannot be ruled out.
    user_may_reply = ~following("has_input") & pl.col("answer").is_not_null()
    # The agent span's own output replaces the last model text, which a guardrail may have held back.
    ends_turn = pl.when(is_last).then(pl.col("agent_answer").is_null()).otherwise(user_replies | user_may_reply)
    return models.filter(ends_turn, ~pl.col("asks"))
