"""The attributes that `trajectory.mapped` adds to the spans that `[[runs.spans]]` selects."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, Expression

PREFIX = "spangate.mapped."

_PLAIN: tuple[str, ...] = ("call_id", "arguments", "result", "model", "provider", "agent")
_PLAIN += ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_KIND, _INPUT, _OUTPUT, _ERROR = (f"{{{PREFIX}{part}}}" for part in ("kind", "input", "output", "error"))
_FAILED = f"lower({_ERROR}) NOT IN ('', 'false', '0', 'null', 'none', 'ok', 'success')"


def _messages(document: str, lists: str, role: str) -> tuple[Expression, ...]:
    """GenAI messages, chat messages in a list or alone, or else plain text."""
    alone = f"single({document}, ['$.choices[0]', '$.candidates[0]', '$'])"
    return (
        formats.Messages(
            f"""CASE WHEN contains({document}, '"parts"') THEN {document} END""",
            "non_empty(list_filter(genai_parts(valid(messages)), lambda p: p.kind IS NOT NULL))",
        ),
        formats.chat(f"coalesce(array_at({document}, {lists}), {alone})", f"'{role}'"),
        f"CASE WHEN NOT regexp_matches({document}, '^\\s*\\[') THEN said('{role}', {document}) END",
    )


DIALECT = Dialect(
    "custom",
    PREFIX + "kind",
    {
        "role": f"replace({_KIND}, 'none', 'chain')",
        **{part: f"{{{PREFIX}{part}}}" for part in _PLAIN},
        "tool": (f"{{{PREFIX}tool}}", f"CASE WHEN {_KIND} = 'tool' THEN {{span:name}} END"),
        "failed": f"nullif({_FAILED}, false)",
        "error_message": f"CASE WHEN {_FAILED} AND lower({_ERROR}) NOT IN ('true', '1') THEN {_ERROR} END",
        "input": _messages(_INPUT, "['$', '$.messages', '$.contents']", "user"),
        "output": _messages(_OUTPUT, "['$', '$.replies']", "assistant"),
    },
)
