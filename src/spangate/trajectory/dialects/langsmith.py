"""LangSmith's OpenTelemetry export, which puts every span's input and output in two attributes."""

from spangate.trajectory.dialects import formats, langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

_METADATA = "langsmith.metadata."
# An input that is no dictionary is put in one, under "input".
_GIVEN = (
    "CASE WHEN json_keys({gen_ai.prompt}) = ['input'] THEN field({gen_ai.prompt}, '$.input') ELSE {gen_ai.prompt} END"
)


def _detail(side: str, key: str) -> str:
    """The exporter writes the details of a count as a Python dict."""
    return rf"try_cast(regexp_extract({{gen_ai.usage.{side}_token_details}}, '\b{key}\W+(\d+)', 1) AS DOUBLE)"


_BY_LIFETIME = " + ".join(f"coalesce({_detail('input', f'ephemeral_{t}_input_tokens')}, 0)" for t in ("5m", "1hr?"))

DIALECT = Dialect(
    "langsmith",
    "langsmith.span.kind",
    combined(
        langchain.tool_message("gen_ai.completion"),
        langchain.resume(_GIVEN, f"{{{_METADATA}thread_id}}", f"{{{_METADATA}langgraph_node}}", "{gen_ai.prompt}"),
        langchain.versions(f"{{{_METADATA}lc_versions}}"),
        {
            "role": roles(
                "lower({langsmith.span.kind})",
                otherwise="chain",
                model=("llm",),
                tool=("tool",),
                retrieval=("retriever",),
            ),
            "conversation_id": tuple(f"{{{_METADATA}{key}}}" for key in ("thread_id", "session_id", "conversation_id")),
            "user_id": f"{{{_METADATA}user_id}}",
            "response_id": "field({gen_ai.completion}, '$.llm_output.id')",
            "cached_tokens": _detail("input", "cache_read"),
            "cache_write_tokens": (f"nullif({_BY_LIFETIME}, 0)", _detail("input", "cache_creation")),
            "reasoning_tokens": _detail("output", "reasoning"),
            "input": formats.chat("array_at({gen_ai.prompt}, ['$.messages[0]', '$.messages'])"),
            "output": formats.chat(
                "single({gen_ai.completion}, ['$.generations[0][0]', '$.choices[0]', '$.messages[#-1]'])", "'assistant'"
            ),
            "tool": ("{gen_ai.tool.name}", "{langsmith.trace.name}"),
            # With inputs and outputs hidden, it writes {} for both.
            "arguments": "CASE WHEN {gen_ai.prompt} <> '{}' OR {gen_ai.completion} <> '{}' THEN {gen_ai.prompt} END",
            "result": ("field({gen_ai.completion}, '$.output')", "nullif({gen_ai.completion}, '{}')"),
        },
    ),
    metadata_prefix=_METADATA,
)
