"""Google's Agent Development Kit. With content capture off, it writes {} in place of the content."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, roles

_REQUEST, _RESPONSE = "{gcp.vertex.agent.llm_request}", "{gcp.vertex.agent.llm_response}"
_ARGUMENTS = "{gcp.vertex.agent.tool_call_args}"
_RESULT = (
    "CASE WHEN NOT regexp_matches({gcp.vertex.agent.tool_response},"
    r""" '^(\{\}|(\{"result": ?)?"?<not (specified|serializable)>"?\}?)$')"""
    " THEN {gcp.vertex.agent.tool_response} END"
)
# Around or after parallel calls it adds one more tool span that holds them all.
_ROLE = roles("{gen_ai.tool.name}", chain=("(merged tools)", "(merged)"), handoff=("transfer_to_agent",))


def _usage(count: str) -> str:
    return f"field({_RESPONSE}, '$.usage_metadata.{count}')"


# A tool that raises has no event id.
TOOLS = Dialect(
    "google-adk",
    None,
    {
        "role": f"CASE WHEN {_ARGUMENTS} IS NOT NULL THEN {_ROLE} END",
        "arguments": f"CASE WHEN {_ARGUMENTS} LIKE '{{%' AND ({_ARGUMENTS} <> '{{}}' OR {_RESULT} IS NOT NULL)"
        f" THEN {_ARGUMENTS} END",
        "result": _RESULT,
    },
)

DIALECT = Dialect(
    "google-adk",
    "gcp.vertex.agent.event_id",
    {
        "role": _ROLE,
        "conversation_id": "{gcp.vertex.agent.session_id}",
        "input": formats.chat(f"array_at({_REQUEST}, ['$.contents'])"),
        "output": formats.chat(f"single({_RESPONSE}, ['$.content'])", "'assistant'"),
        "raw_response": _RESPONSE,
        # Its own output count has left out thinking in some versions.
        "reasoning_tokens": _usage("thoughts_token_count"),
        "cached_tokens": _usage("cached_content_token_count"),
        "total_tokens": _usage("total_token_count"),
        "tool_definitions": f"field({_REQUEST}, '$.config.tools')",
        "result": _RESULT,
    },
)
