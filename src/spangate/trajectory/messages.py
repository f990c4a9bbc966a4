"""What the model calls' messages say: tool requests, tool responses, answers and the user's words."""

import polars as pl

_KIND, _ROLE, _TEXT = pl.col("kind"), pl.col("role"), pl.col("text")


def parts(calls: pl.DataFrame, column: str) -> pl.DataFrame:
    """One row a part, in order. `calls` are in time order, and `turn` is the call's place in that order."""
    rows = calls.select("run", "turn", column).explode(column).drop_nulls(column)
    return rows.unnest(column)


def answers(output: pl.DataFrame) -> pl.DataFrame:
    """The text of each turn that has any."""
    said = output.filter(_KIND == "text", _ROLE.fill_null("assistant") == "assistant", _TEXT.str.strip_chars() != "")
    return said.group_by("turn").agg(answer=_TEXT.unique(maintain_order=True).str.join("\n").str.strip_chars())


def user_words(inputs: pl.DataFrame) -> pl.DataFrame:
    """For each turn, what the user said that no earlier turn of the run had."""
    said = inputs.filter(_KIND == "text", _ROLE == "user", _TEXT != "")
    new = said.unique(["run", "text"], keep="first", maintain_order=True)
    return new.group_by("turn").agg(user_input=_TEXT.str.join("\n"))


def recalled(turns: pl.DataFrame, inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """Requests of turns whose output was not recorded, as the same agent's next turn repeats them."""
    models = turns.filter(pl.col("role") == "model").sort("turn")
    following = models.select("turn", next=pl.col("turn").shift(-1).over("run", "acting_agent"))
    silent = following.join(outputs, on="turn", how="anti").join(inputs, on="turn", how="semi")
    if silent.is_empty():
        return outputs.clear()
    calls = pl.concat([outputs, inputs]).filter(_KIND == "call").drop_nulls("id").sort("turn", maintain_order=True)
    new = calls.unique(["run", "id"], keep="first", maintain_order=True).join(
        outputs, on=["run", "id"], how="anti", maintain_order="left"
    )
    return new.rename({"turn": "next"}).join(silent, on="next", maintain_order="left").select(outputs.columns)


def responses(requests: pl.DataFrame, inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """For each request that has one: its `response`, whether that `refused`, and the turn that read it.

    History repeats and so do ids, so the response is the last with the request's id in the first later
    turn that has any. Without ids, calls of one name are matched by their order.
    """
    key = pl.coalesce("id", pl.lit("name:") + pl.col("name"))
    from_end = pl.int_range(pl.len(), 0, -1).over("turn", "key")
    # A tool that the provider ran is answered in the output that asked for it.
    found = (
        pl.concat([inputs.with_columns(after=pl.col("turn")), outputs.with_columns(after=pl.col("turn") + 1)])
        .filter(_KIND == "response")
        .with_columns(key=key)
        .select("run", "key", "after", from_end=from_end, read_by="turn", response="text", refused="failed")
    )
    asked = requests.with_columns(key=key).select("request", "run", "key", after=pl.col("turn") + 1, from_end=from_end)
    matched = asked.sort("after").join_asof(
        found.sort("after"),
        on="after",
        by=["run", "key", "from_end"],
        strategy="forward",
        check_sortedness=False,
    )
    return matched.select("request", "response", "refused", "read_by")


def just_answered(inputs: pl.DataFrame) -> pl.DataFrame:
    """The calls whose responses end a turn's input: `run`, `turn`, `id`, `name`, `arguments` and `result`."""
    last = inputs.filter((_KIND != "response").cum_sum(reverse=True).over("turn") == 0)
    asked = inputs.filter(_KIND == "call").unique(["turn", "id"], keep="last", maintain_order=True)
    return asked.select("run", "turn", "id", "name", arguments="text").join(
        last.select("turn", "id", result="text").unique(["turn", "id"]), on=["turn", "id"], maintain_order="left"
    )
