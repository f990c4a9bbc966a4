"""Google's Agent Development Kit. With content capture off, it writes {} in place of the content."""

from spangate.trajectory.dialects.dialect import Dialect, roles

_REQUEST, _RESPONSE = "{gcp.vertex.agent.llm_request}", "{gcp.vertex.agent.llm_response}"
_RESULT = "nullif({gcp.vertex.agent.tool_response}, '{}')"

DIALECT = Dialect(
    "google-adk",
    "gcp.vertex.agent.event_id",
    {
        # After parallel calls it adds one more tool span that holds them all.
        "role": roles("{gen_ai.tool.name}", chain=("(merged tools)",), handoff=("transfer_to_agent",)),
        "conversation_id": "{gcp.vertex.agent.session_id}",
        "input": f"chat_parts(listed({_REQUEST}, ['$.contents']), NULL)",
        "output": f"chat_parts(single({_RESPONSE}, ['$.content']), 'assistant')",
        "raw_response": _RESPONSE,
        "tool_definitions": f"field({_REQUEST}, '$.config.tools')",
        "arguments": "CASE WHEN {gcp.vertex.agent.tool_call_args} <> '{}'"
        f" OR {_RESULT} IS NOT NULL THEN {{gcp.vertex.agent.tool_call_args}} END",
        "result": _RESULT,
    },
)
