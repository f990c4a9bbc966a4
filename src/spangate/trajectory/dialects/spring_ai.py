"""Spring AI 1 and 2. Its model calls use the standard names, and its other spans have a `spring.ai.kind`."""

from spangate.trajectory.dialects.dialect import Dialect, roles

_RESULT = "{spring.ai.tool.call.result}"

DIALECTS = (
    Dialect(
        "spring-ai",
        "spring.ai.kind",
        {
            "role": roles("{spring.ai.kind}", tool=("tool_call",), agent=("chat_client",), chain=("advisor",)),
            "conversation_id": "{spring.ai.chat.client.conversation.id}",
            # In version 1, the last advisor runs the whole tool loop.
            "running_usage": "{spring.ai.advisor.name} IN ('call', 'stream')",
            "tool": "{spring.ai.tool.definition.name}",
            "call_id": "{spring.ai.tool.call.id}",
            "arguments": "{spring.ai.tool.call.arguments}",
            "result": (f"CASE WHEN starts_with({_RESULT}, '\"') THEN field({_RESULT}, '$') END", _RESULT),
            # A tool's exception leaves its span successful. But whatever a tool returns is written as JSON, even
            # text, and an exception's message is not. JSON that a length limit cut short still begins as JSON.
            "failed": f"""nullif(NOT json_valid({_RESULT}) AND regexp_matches({_RESULT}, '^\\s*[^\\s"[{{]'), false)""",
        },
    ),
    Dialect(
        "spring-ai",
        None,
        {
            # Spring AI only logs answers. The usual ObservationFilter puts them here, as plain text.
            "output": "said('assistant', CASE WHEN {gen_ai.completion} <> ''"
            " AND starts_with({span:scope_name}, 'org.springframework') THEN {gen_ai.completion} END)",
        },
    ),
)
