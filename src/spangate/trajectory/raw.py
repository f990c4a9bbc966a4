"""Messages that a span has only inside the provider's raw request or response."""

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import contents, facts, frames, placeholders, statements
from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects import formats
from spangate.trajectory.options import Option

# The items of OpenAI's Responses API, and the blocks of Anthropic's, that record a tool which the provider ran.
_HOSTED = r'"((mcp|web_search|file_search|code_interpreter|image_generation)_call|(server|mcp)_tool_use)"'
_IS_DOCUMENT = r"^\s*(\{|\[\s*[\[{\"\]])"
_IS_OBJECT_DUMP = r"^\s*([\[{<]\s*['<\w.]+[('=.\s]|[\w.]+\(|\w+=|(None|null)$)"
_FAILED_RESULT = r'"is_error": ?true|"toolResult":.*"status": ?"error"'

# OpenAI's Responses API has items, its Completions API plain text, and all the others chat messages.
_HAS_ITEMS, _HAS_TEXT = "json_exists({raw}, '$.output[0].type')", "json_exists({raw}, '$.choices[0].text')"
_REPLY = [
    Option.of("output", expression)
    for expression in (
        formats.items(f"CASE WHEN {_HAS_ITEMS} THEN field({{raw}}, '$.output') END"),
        formats.chat(f"CASE WHEN NOT {_HAS_ITEMS} AND NOT {_HAS_TEXT} THEN reply_message({{raw}}) END"),
        f"CASE WHEN NOT {_HAS_ITEMS} THEN said('assistant', field({{raw}}, '$.choices[0].text')) END",
    )
]
_PLAIN_REPLY = [Option.of("output", "said('assistant', {raw})")]
_REQUEST = [
    Option.of("input", expression)
    for expression in (
        formats.Messages(
            "CASE WHEN json_type({raw}, '$.input') IS DISTINCT FROM 'ARRAY'"
            " THEN array_in({raw}, ['$.messages', '$.contents']) END",
            f"chat_parts(list_filter({formats.ITEMS}, lambda found: json_exists(found, '$.role')), NULL)",
        ),
        formats.items("array_at({raw}, ['$.input'])"),
    )
]


def with_messages(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Fill in the `input` and `output` that are missing, and add the tools that the provider ran."""
    if frames.has_values(models["raw_response"]):
        models = _with_hosted_calls(models)
        silent = frames.only(models["raw_response"], ~frames.is_known(models["output"]))
        if frames.has_values(silent):
            is_document = _matches(silent, _IS_DOCUMENT)
            is_text = ~is_document & ~_matches(silent, _IS_OBJECT_DUMP) & ~frames.is_true(models["failed"])
            models = _fill(models, _REPLY, frames.only(silent, is_document))
            models = _fill(models, _PLAIN_REPLY, frames.only(silent, is_text))
    if len(deaf := np.flatnonzero(~frames.is_known(models["input"]))):
        found = facts.read(columns, ["raw_request"], models["row"].to_numpy()[deaf])["raw_request"]
        requests = contents.spread(found, deaf, len(models))
        models = _fill(models, _REQUEST, frames.only(requests, _matches(requests, _IS_DOCUMENT)))
    return _with_failed_results(models, columns)


def _with_failed_results(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Only the raw request to Anthropic or Bedrock says that a tool failed. OpenInference's messages leave it out."""
    if (given := columns.get("input.value", models["row"].to_numpy())) is None:
        return models
    requests = frames.only(pl.Series(given), _matches(models["provider"], "(?i)anthropic|aws|bedrock"))
    return _fill(models, _REQUEST, frames.only(requests, _matches(requests, _FAILED_RESULT)))


def _fill(models: pl.DataFrame, options: list[Option], documents: pl.Series) -> pl.DataFrame:
    """Replace the options' fact in each row whose document has messages."""
    if (found := _read(options, documents)) is None:
        return models
    fact = options[0].fact
    return models.with_columns(pl.coalesce(placeholders.without(found.to_frame(fact))[fact], fact).alias(fact))


def _read(options: list[Option], documents: pl.Series) -> pl.Series | None:
    def get(_: str, rows: np.ndarray) -> pa.Array:
        return frames.take_values(documents, rows).to_arrow(compat_level=pl.CompatLevel.newest())

    if not frames.has_values(documents):
        return None
    return contents.read(options, get, np.arange(len(documents)))


def _matches(texts: pl.Series, pattern: str) -> np.ndarray:
    return frames.is_true(texts.str.contains(pattern)) if frames.has_values(texts) else np.zeros(len(texts), bool)


def _with_hosted_calls(models: pl.DataFrame) -> pl.DataFrame:
    """Tracers that flatten a response into messages tend to leave these out, or list them as the client's calls."""
    responses = models["raw_response"]
    hosting = frames.only(responses, _matches(responses, _HOSTED) & frames.is_known(models["output"]))
    if (replies := _read(_REPLY, hosting)) is None:
        return models
    found = statements.query(
        """
        WITH parsed AS (SELECT row, output, list_filter(reply, lambda p: p.role = 'provider') AS hosted FROM input)
        SELECT row, hosted || list_filter(
            output, lambda p: p.id IS NULL OR NOT list_contains(list_transform(hosted, lambda h: h.id), p.id)
        ) AS output
        FROM parsed WHERE len(hosted) > 0
        """,
        models.select("row", "output", reply=replies).drop_nulls("reply"),
    )
    return models.update(found, on="row")
