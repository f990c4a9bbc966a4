"""Messages that a span has only inside the provider's raw request or response."""

import polars as pl

from spangate.trajectory import facts, placeholders
from spangate.trajectory.columns import Columns

# The items of OpenAI's Responses API, and the blocks of Anthropic's, that record a tool which the provider ran.
_HOSTED = [
    *(f'"{tool}_call"' for tool in ("mcp", "web_search", "file_search", "code_interpreter", "image_generation")),
    '"server_tool_use"',
    '"mcp_tool_use"',
]
_IS_DOCUMENT = r"^\s*(\{|\[\s*[\[{\"\]])"
_IS_OBJECT_DUMP = r"^\s*([\[{<]\s*['<\w.]+[('=.\s]|[\w.]+\(|\w+=|(None|null)$)"
_FAILED_RESULT = r'"is_error": ?true|"toolResult":.*"status": ?"error"'
_RESPONSE, _REQUEST = pl.col("raw_response"), pl.col("raw_request")


def with_messages(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Fill in the `input` and `output` that are missing, and add the tools that the provider ran."""
    if models["raw_response"].is_not_null().any():
        models = _with_hosted_calls(models)
        silent = models.filter(pl.col("output").is_null(), _RESPONSE.is_not_null())
        is_document = _RESPONSE.str.contains(_IS_DOCUMENT)
        models = _fill(models, "output", "reply_parts(raw_response)", silent.filter(is_document))
        is_text = ~is_document & ~_RESPONSE.str.contains(_IS_OBJECT_DUMP) & pl.col("failed").ne_missing(True)
        models = _fill(models, "output", "said('assistant', raw_response)", silent.filter(is_text))
    deaf = models.filter(pl.col("input").is_null())["row"].to_numpy()
    if len(deaf):
        requests = facts.read(columns, ["raw_request"], deaf).filter(_REQUEST.str.contains(_IS_DOCUMENT))
        models = _fill(models, "input", "request_parts(raw_request)", requests)
    return _with_failed_results(models, columns)


def _with_failed_results(models: pl.DataFrame, columns: Columns) -> pl.DataFrame:
    """Only the raw request to Anthropic or Bedrock says that a tool failed. OpenInference's messages leave it out."""
    rows = models.filter(pl.col("provider").str.contains("(?i)anthropic|aws|bedrock"))["row"].sort()
    if rows.is_empty() or (raw := columns.get("input.value", rows.to_numpy())) is None:
        return models
    requests = pl.DataFrame({"row": rows, "raw_request": raw}).filter(_REQUEST.str.contains(_FAILED_RESULT))
    return _fill(models, "input", "request_parts(raw_request)", requests)


def _fill(models: pl.DataFrame, column: str, expression: str, rows: pl.DataFrame) -> pl.DataFrame:
    if rows.is_empty():
        return models
    found = facts.query(f"SELECT row, try({expression}) AS {column} FROM input", rows.select("row", "^raw_.*$"))
    return models.update(placeholders.without(found), on="row")


def _with_hosted_calls(models: pl.DataFrame) -> pl.DataFrame:
    """Tracers that flatten a response into messages tend to leave these out, or list them as the client's calls."""
    hosting = models.filter(_RESPONSE.str.contains_any(_HOSTED), pl.col("output").is_not_null())
    if hosting.is_empty():
        return models
    found = facts.query(
        """
        WITH parsed AS (
            SELECT row, output, list_filter(try(reply_parts(raw_response)), lambda p: p.role = 'provider') AS hosted
            FROM input
        )
        SELECT row, hosted || list_filter(
            output, lambda p: p.id IS NULL OR NOT list_contains(list_transform(hosted, lambda h: h.id), p.id)
        ) AS output
        FROM parsed WHERE len(hosted) > 0
        """,
        hosting.select("row", "output", "raw_response"),
    )
    return models.update(found, on="row")
