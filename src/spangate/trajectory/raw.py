"""Messages that a span has only inside the provider's raw request or response."""

import numpy as np
import polars as pl
import pyarrow as pa

from spangate.trajectory import contents, facts, placeholders
from spangate.trajectory.columns import Columns
from spangate.trajectory.dialects import formats
from spangate.trajectory.options import Option

# The items of OpenAI's Responses API, and the blocks of Anthropic's, that record a tool which the provider ran.
_HOSTED = [
    *(f'"{tool}_call"' for tool in ("mcp", "web_search", "file_search", "code_interpreter", "image_generation")),
    '"server_tool_use"',
    '"mcp_tool_use"',
]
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
        formats.items("array_at({raw}, ['$.input'])"),
        formats.Messages(
            "CASE WHEN json_type({raw}, '$.input') IS DISTINCT FROM 'ARRAY'"
            " THEN array_at({raw}, ['$.messages', '$.contents', '$']) END",
            f"chat_parts(list_filter({formats.ITEMS}, lambda found: json_exists(found, '$.role')), NULL)",
        ),
    )
]


def with_messages(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Fill in the `input` and `output` that are missing, and add the tools that the provider ran."""
    if (responses := models["raw_response"]).null_count() < len(models):
        models = _with_hosted_calls(models)
        if models["output"].has_nulls():
            silent = _only(responses, models["output"].is_null())
            is_document = silent.str.contains(_IS_DOCUMENT)
            is_text = ~is_document & ~silent.str.contains(_IS_OBJECT_DUMP) & models["failed"].ne_missing(True)
            models = _fill(models, _REPLY, _only(silent, is_document))
            models = _fill(models, _PLAIN_REPLY, _only(silent, is_text))
    if models["input"].has_nulls():
        rows = models["row"].to_numpy()
        deaf = np.flatnonzero(models["input"].is_null().to_numpy())
        requests = contents.spread(facts.read(columns, ["raw_request"], rows[deaf])["raw_request"], deaf, len(models))
        if requests.null_count() < len(models):
            models = _fill(models, _REQUEST, _only(requests, requests.str.contains(_IS_DOCUMENT)))
    return _with_failed_results(models, columns)


def _with_failed_results(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Only the raw request to Anthropic or Bedrock says that a tool failed. OpenInference's messages leave it out."""
    if (given := columns.get("input.value", models["row"].to_numpy())) is None:
        return models
    requests = _only(pl.Series(given), models["provider"].str.contains("(?i)anthropic|aws|bedrock"))
    return _fill(models, _REQUEST, _only(requests, requests.str.contains(_FAILED_RESULT)))


def _fill(models: pl.DataFrame, options: list[Option], documents: pl.Series) -> pl.DataFrame:
    """Replace the options' fact in each row whose document has messages."""
    if (found := _read(options, documents)) is None:
        return models
    fact = options[0].fact
    return models.with_columns(pl.coalesce(placeholders.without(found.to_frame(fact))[fact], fact).alias(fact))


def _read(options: list[Option], documents: pl.Series) -> pl.Series | None:
    def get(_: str, rows: np.ndarray) -> pa.Array:
        return documents.gather(rows).to_arrow(compat_level=pl.CompatLevel.newest())

    if documents.null_count() == len(documents):
        return None
    return contents.read(options, get, np.arange(len(documents)))


def _only(values: pl.Series, wanted: pl.Series) -> pl.Series:
    return pl.select(pl.when(wanted).then(values)).to_series()


def _with_hosted_calls(models: pl.DataFrame) -> pl.DataFrame:
    """Tracers that flatten a response into messages tend to leave these out, or list them as the client's calls."""
    responses = models["raw_response"]
    hosting = _only(responses, responses.str.contains_any(_HOSTED) & models["output"].is_not_null())
    if (replies := _read(_REPLY, hosting)) is None:
        return models
    found = facts.query(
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
