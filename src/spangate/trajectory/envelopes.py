"""Arguments and results inside the envelope of a protocol or a framework, whichever dialect recorded them."""

import polars as pl

from spangate.trajectory import frames, statements

_KEYS = ("input", "args", "arguments", "kwargs", "parameters", "tool_input", "params")
_AROUND_ARGUMENTS = rf'"({"|".join(_KEYS)})"\s*:\s*\{{'
_AROUND_RESULT = r'^\s*\[?\s*\{\s*"(content|type|text|id|name|response|_?meta|is_?[eE]rror|structured_?[cC]ontent)"'
_IN_RESULT = ['"text"', '"response"']
_SIGNS = {
    "flagged": pl.col("result").str.contains('"is(Error|_error)"'),
    "wrapped": pl.col("result").str.contains(_AROUND_RESULT),
}

_ARGUMENTS = f"""
    WITH opened AS (
        SELECT position, run, name, arguments,
            object_at(arguments, ['$.params.arguments', {", ".join(f"'$.{key}'" for key in _KEYS)}]) AS inside
        FROM input WHERE json_valid(arguments)
    )
    SELECT position, run, inside, canonical(without_key(inside)) AS same_inside,
        name = first_of(json_extract_string(arguments, ['$.name', '$.tool_name', '$.params.name'])) AS names_tool
    FROM opened WHERE inside IS NOT NULL
"""
_RESULTS = """
    SELECT position, try(CASE
        WHEN list_has_all(['id', 'name', 'response', 'will_continue', 'scheduling', 'parts'], json_keys(result))
            AND field(result, '$.name') = name THEN tool_content(field(result, '$.response'))
        ELSE tool_content(result)
    END) AS result FROM input
"""


def opened_arguments(spans: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """The `position` and true `arguments` of the spans that wrap theirs.

    A tool may have an argument named `input`, so the envelope must name the tool, or hold what the model asked for.
    """
    wrapped = frames.where(spans, frames.is_true(spans["arguments"].str.contains(_AROUND_ARGUMENTS)))
    if not wrapped.is_empty():
        wrapped = wrapped.join(requests, on=["run", "same"], how="anti")
    if wrapped.is_empty():
        return wrapped[["position", "arguments"]]
    found = statements.query(_ARGUMENTS, wrapped.select("position", "run", "name", "arguments"))
    asked = found.join(requests, left_on=["run", "same_inside"], right_on=["run", "same"], how="semi")["position"]
    certain = found.filter(pl.col("names_tool") | pl.col("position").is_in(asked.implode()))
    return certain.select("position", arguments="inside")


def open_results(actions: pl.DataFrame) -> pl.DataFrame:
    """Replace each `result` with what the tool returned. MCP reports a tool's failure inside a successful reply."""
    signs = actions.select(**_SIGNS)
    if signs["flagged"].any():
        flagged = pl.when(signs["flagged"]).then("result")
        paths = ("isError", "is_error", "response.isError")
        reports_error = pl.any_horizontal(flagged.str.json_path_match(f"$.{path}") == "true" for path in paths)
        actions = actions.with_columns(failed=pl.when(reports_error).then(True).otherwise("failed"))
    if not signs["wrapped"].any():
        return actions
    numbered = actions[["name", "result"]].with_row_index("position")
    wrapped = numbered.filter(signs["wrapped"]).filter(pl.col("result").str.contains_any(_IN_RESULT))
    if wrapped.is_empty():
        return actions
    return actions.with_columns(numbered.update(statements.query(_RESULTS, wrapped), on="position")["result"])
