"""What the model calls' messages say: tool requests, tool responses, answers and the user's words."""

import numpy as np
import polars as pl

from spangate.trajectory import frames, statements

_KIND, _ROLE, _TEXT = pl.col("kind"), pl.col("role"), pl.col("text")
# What starts the id that pairs a hosted call with its response, where the trace gives none.
MADE_UP_ID = "\0"
_BLOCKS = (
    r'^\[\s*\{\s*"(type"\s*:\s*"(text|tool_use|tool_result|thinking|function|tool-call)"'
    r'|function"\s*:|tool\.name"|toolCallId")'
)
_THINKING = r"(?s)^\s*(<think>.*?</think>|<thinking>.*?</thinking>|<reasoning>.*?</reasoning>)"
# The ReAct format of LangChain, LlamaIndex and CrewAI: a thought, and then an action or the answer.
_THOUGHT = r"^(```\s*)?(Thought:|I now (can give|know) )"
_UP_TO_ANSWER = r"(?s)^.*?(Final Answer|\nAnswer):"
_ACTION = r"(?m)^(Action|Function Name):.*\s+(Action|Function) Input:"
# DSPy has the model write each field of its reply under a heading.
_FIELD = r"\[\[ ## \w+ ## \]\]"
_WORKING_FIELDS = r"(?s)\[\[ ## (reasoning|next_thought|next_tool_name|next_tool_args|completed) ## \]\].*"

_OF_RESPONSE = [
    *map(pl.col, ("run", "key", "after", "from_end")),
    *(pl.col(old).alias(new) for new, old in {"read_by": "turn", "response": "text", "refused": "failed"}.items()),
]
_ID_STARTS_WITH_NAME = pl.col("id").str.starts_with(pl.col("name"))
_IS_SAID = (_KIND == "text") & (_ROLE.fill_null("assistant") == "assistant") & (_TEXT.str.strip_chars() != "")
_SAID = _TEXT.unique(maintain_order=True).str.join("\n").str.strip_chars().alias("said")
# Whether a text may open with reasoning, scaffolding or fields.
_IS_MARKED = pl.col("said").str.contains(f"^<|{_THOUGHT}|^{_FIELD}").alias("is_marked")


def parts(calls: pl.DataFrame, column: str) -> pl.DataFrame:
    """One row a part, in order. `calls` are in time order, and `turn` is the call's place in that order."""
    lists = calls[["run", "turn", column]].lazy()
    rows = _with_blocks_read(frames.collect(lists.explode(column).drop_nulls(column).unnest(column)))
    return _with_hosted_ids(rows) if column == "output" else _with_responses_named(rows)


def _with_blocks_read(rows: pl.DataFrame) -> pl.DataFrame:
    """Some tracers write a message's content blocks, or its tool calls, as the JSON text of its content."""
    is_encoded = frames.is_any(rows["kind"], "text") & frames.is_true(rows["text"].str.contains(_BLOCKS))
    if not is_encoded.any():
        return rows
    encoded = frames.where(rows[["run", "turn", "role", "text"]].with_row_index(), is_encoded)
    # History repeats, so each distinct text is parsed once.
    encoded = encoded.with_columns(first=pl.col("index").first().over("role", "text"))
    distinct = encoded.filter(pl.col("index") == pl.col("first"))[["first", "role", "text"]]
    select = "SELECT first, unnest(try(block_parts(text, role)), recursive := true) FROM input"
    blocks = statements.query(select, distinct)
    read = (
        encoded[["index", "run", "turn", "first"]].join(blocks, on="first", maintain_order="left_right").drop("first")
    )
    rest = rows.with_row_index().join(read, on="index", how="anti")
    return pl.concat([rest, read], how="vertical_relaxed").sort("index", maintain_order=True).drop("index")


def _with_responses_named(inputs: pl.DataFrame) -> pl.DataFrame:
    """Responses with neither id nor name answer the calls just before them in order, if there are as many."""
    if not (
        frames.is_any(inputs["kind"], "response") & ~frames.is_known(inputs["id"]) & ~frames.is_known(inputs["name"])
    ).any():
        return inputs
    is_call, is_response = _KIND.eq_missing("call"), _KIND.eq_missing("response")
    nameless = is_response & pl.col("id").is_null() & pl.col("name").is_null()
    rounds = inputs.with_columns(round=(is_call & ~is_call.shift(fill_value=False)).cum_sum())
    within = ("turn", "round")
    place = pl.int_range(pl.len()).over(*within, "kind")
    rounds = rounds.with_columns(place=place, even=(is_call.sum() == is_response.sum()).over(within))
    asked = rounds.filter(is_call, "even").select(*within, "place", asked_id="id", asked_name="name")
    named = rounds.join(asked, on=[*within, "place"], how="left", maintain_order="left").with_columns(
        pl.when(nameless).then(f"asked_{key}").otherwise(key).alias(key) for key in ("id", "name")
    )
    return named.select(inputs.columns)


def _with_hosted_ids(output: pl.DataFrame) -> pl.DataFrame:
    """A tool that the provider ran needs no id. Its response is then the next, and it has one even if none is shown."""
    if not (output["role"] == "provider").any():
        return output
    hosted, is_call = _ROLE == "provider", _KIND == "call"
    bare = hosted & pl.col("id").is_null()
    made_up = pl.format("{}{}:{}", pl.lit(MADE_UP_ID), "turn", bare.cum_sum().over("turn", "kind"))
    output = output.with_columns(id=pl.when(bare).then(made_up).otherwise("id"))
    unanswered = output.filter(hosted, is_call).join(output.filter(~is_call), on=["turn", "id"], how="anti")
    return pl.concat([unanswered.with_columns(kind=pl.lit("response"), text=pl.lit(None, pl.String)), output])


def of_kind(parts: pl.DataFrame, kind: str) -> pl.DataFrame:
    return frames.where(parts, frames.is_any(parts["kind"], kind))


def open_requests(output: pl.DataFrame) -> pl.DataFrame:
    """The calls that the model left for the agent to run. The provider answers its own in the same output."""
    calls, answered = of_kind(output, "call"), of_kind(output, "response")
    return calls if answered.is_empty() else calls.join(answered, on=["turn", "id"], how="anti")


def answers(output: pl.DataFrame, agent_turns: pl.Series) -> pl.DataFrame:
    """For each turn with any text: all that it `said`, and the `answer` in that, without reasoning or scaffolding."""
    if (frames.is_any(output["kind"], "call") & frames.is_among(output["turn"], agent_turns)).any():
        # An agent span may list all that its model said, and the requests in between without their responses.
        text_follows = (_KIND == "text").cum_sum(reverse=True).over("turn") > 0
        on_the_way = ((_KIND == "call") & text_follows).cum_sum(reverse=True).over("turn") > 0
        output = output.filter(~(pl.col("turn").is_in(agent_turns.implode()) & on_the_way).fill_null(False))
    if (output["kind"] == "response").any():
        # An output that spans several steps also has what was said on the way to the last tool's response.
        output = output.filter((_KIND == "response").cum_sum(reverse=True).over("turn") == 0)
    said = output.lazy().filter(_IS_SAID).group_by("turn").agg(_SAID)
    turns = frames.collect(said.with_columns(_IS_MARKED, answer="said"))
    if not turns.drop_in_place("is_marked").any():
        return turns
    text = pl.col("answer")
    scaffolded = text.str.contains(_THOUGHT)
    after = text.str.replace(_UP_TO_ANSWER, "").str.strip_chars()
    # The fence that opened before the thought closes after the answer.
    after = pl.when(text.str.starts_with("```")).then(after.str.replace(r"\s*```$", "")).otherwise(after)
    turns = turns.with_columns(answer=pl.col("said").str.replace(_THINKING, "").str.strip_chars())
    if turns.select(scaffolded.any()).item():
        turns = turns.with_columns(
            answer=pl.when(scaffolded & text.str.contains(_UP_TO_ANSWER))
            .then(after)
            .when(~scaffolded | ~text.str.contains(_ACTION))
            .then(text)
        )
    in_fields = text.str.contains(f"^{_FIELD}")
    if turns.select(in_fields.any()).item():
        turns = turns.with_columns(answer=pl.when(in_fields).then(_answer_fields(text)).otherwise(text))
    return turns.with_columns(text.replace("", None))


def _answer_fields(text: pl.Expr) -> pl.Expr:
    """The fields that are meant for the user. A lone one needs no heading."""
    fields = text.str.replace_all(f"({_FIELD})", "\0${1}").str.split("\0")
    kept = fields.list.eval(pl.element().str.replace(_WORKING_FIELDS, "")).list.join("")
    lone = kept.str.count_matches(_FIELD) == 1
    return pl.when(lone).then(kept.str.replace(_FIELD, "")).otherwise(kept).str.strip_chars()


def user_words(inputs: pl.DataFrame) -> pl.DataFrame:
    """For each turn, what the user said that no earlier turn of the run had."""
    is_said = (inputs["kind"] == "text") & (inputs["role"] == "user") & (inputs["text"] != "")
    said = frames.where(inputs[["run", "turn", "text"]], frames.is_true(is_said)).lazy()
    new = said.unique(["run", "text"], keep="first", maintain_order=True)
    return frames.collect(new.group_by("turn").agg(user_input=_TEXT.str.join("\n")))


def user_requests(inputs: pl.DataFrame) -> pl.DataFrame:
    """For each run, the user's words that it was to answer. Words before an earlier answer are resent history."""
    is_text = (inputs["kind"] == "text") & (inputs["text"] != "") & inputs["role"].is_in(["user", "assistant"])
    is_user, answers = _ROLE == "user", pl.col("answers")
    said = frames.where(inputs[["run", "turn", "role", "text"]], frames.is_true(is_text)).lazy()
    latest = (
        said.with_columns(answers=(~is_user).cum_sum()).filter(is_user).filter(answers == answers.max().over("turn"))
    )
    new = latest.unique(["run", "text"], keep="first", maintain_order=True)
    return frames.collect(new.group_by("run").agg(user_request=_TEXT.str.join("\n")))


def recalled(turns: pl.DataFrame, inputs: pl.DataFrame, outputs: pl.DataFrame) -> pl.DataFrame:
    """Requests of turns whose output was not recorded, as the same agent's next turn repeats them."""
    models = frames.where(turns[["run", "turn", "acting_agent"]], frames.is_any(turns["role"], "model"))
    if (frames.is_among(models["turn"], outputs["turn"]) | ~frames.is_among(models["turn"], inputs["turn"])).all():
        return outputs.head(0)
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
    inputs, outputs = of_kind(inputs, "response"), of_kind(outputs, "response")
    inputs, requests = _without_positional_ids(inputs, requests)
    found = frames.put(inputs, after=inputs["turn"])
    if not outputs.is_empty():
        # A tool that the provider ran is answered in the output that asked for it.
        found = found.vstack(frames.put(outputs, after=outputs["turn"] + 1))
    asked = _keyed(frames.put(requests[["request", "run", "turn", "id", "name"]], after=requests["turn"] + 1))
    matched = asked.sort("after").join_asof(
        _keyed(found).select(_OF_RESPONSE).sort("after", maintain_order=True),
        on="after",
        by=["run", "key", "from_end"],
        strategy="forward",
        check_sortedness=False,
    )
    return frames.collect(matched)[["request", "response", "refused", "read_by"]]


def _keyed(parts: pl.DataFrame) -> pl.LazyFrame:
    """Add a `key`, and `from_end`: a part's place among those of its turn with the same key."""
    key = parts["id"]
    if key.has_nulls():
        key = frames.coalesce([key, frames.text("name:") + parts["name"]], "key", len(parts))
    keys = frames.codes(key)
    group = frames.numbers(parts["turn"]) * (keys.max(initial=0) + 1) + keys
    order = np.argsort(group, kind="stable")
    from_end = np.empty(len(parts), np.int64)
    from_end[order] = np.searchsorted(group[order], group[order], "right") - np.arange(len(parts))
    return frames.put(parts, key=key, from_end=from_end).lazy()


def _without_positional_ids(inputs: pl.DataFrame, requests: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Google ADK makes up ids from a part's name and place, so a request get_1 may be answered as get_0."""
    named = requests.filter(_ID_STARTS_WITH_NAME)
    if named.is_empty():
        return inputs, requests
    stem = pl.col("id").str.extract(r"^(.+)_\d+$")
    numbered = named.filter(stem == pl.col("name"))
    if numbered.is_empty():
        return inputs, requests
    strays = inputs.join(requests, on=["run", "id"], how="anti")
    tools = strays.select("run", name=stem).join(numbered, on=["run", "name"], how="semi")
    positional = pl.format("{} {}", "run", stem).is_in(
        tools.select(pl.format("{} {}", "run", "name")).to_series().implode()
    )
    by_name = {
        "name": pl.when(positional).then(stem).otherwise("name"),
        "id": pl.when(positional).then(None).otherwise("id"),
    }
    return inputs.with_columns(**by_name), requests.with_columns(**by_name)


def just_answered(inputs: pl.DataFrame) -> pl.DataFrame:
    """The calls whose responses end a turn's input: `run`, `turn`, `id`, `name`, `arguments` and `result`."""
    last = inputs.filter((_KIND != "response").cum_sum(reverse=True).over("turn") == 0)
    asked = inputs.filter(_KIND == "call").unique(["turn", "id"], keep="last", maintain_order=True)
    return asked.select("run", "turn", "id", "name", arguments="text").join(
        last.select("turn", "id", result="text").unique(["turn", "id"]), on=["turn", "id"], maintain_order="left"
    )
