"""OpenTelemetry's first instrumentation of OpenAI Agents, which records a tool request as a Python repr."""

from spangate.trajectory.dialects.dialect import Dialect

_ARGUMENTS = r"regexp_replace(regexp_extract(p.text, 'arguments=''((?:[^''\\]|\\.)*)''', 1), '\\([''\\])', '\1', 'g')"


def _keyword(name: str) -> str:
    return rf"regexp_extract(p.text, '.*\b{name}=''([^'']*)''', 1)"


DIALECT = Dialect(
    "otel-genai",
    "gen_ai.output.type",
    {
        "output": "CASE WHEN contains({gen_ai.output.messages}, 'ResponseFunctionToolCall(') THEN list_transform("
        "genai_parts({gen_ai.output.messages}), lambda p: CASE WHEN p.text LIKE 'ResponseFunctionToolCall(%'"
        f" THEN part('call', p.role, {_keyword('call_id')}, {_keyword('name')}, {_ARGUMENTS}) ELSE p END) END",
    },
)
