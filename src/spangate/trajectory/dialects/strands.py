"""Strands Agents. On a tool span, the `tool.message` event holds the arguments and `choice` the result."""

from spangate.trajectory.dialects.dialect import Dialect, roles


def _event(name: str, key: str) -> str:
    return f"list_filter({{events:gen_ai.}}, lambda e: e.name = '{name}')[-1].attributes['{key}']"


DIALECT = Dialect(
    "strands",
    "gen_ai.event.start_time",
    {
        "role": roles("{gen_ai.tool.name}", handoff=("handoff_to_agent",)),
        "arguments": _event("gen_ai.tool.message", "content"),
        "result": (
            "unblocked({gen_ai.tool.call.result})",
            f"unblocked({_event('gen_ai.choice', 'message')})",
            "unblocked(genai_parts({gen_ai.output.messages})[-1].text)",
        ),
        "failed": "nullif({gen_ai.tool.status} = 'error', false)",
    },
)
