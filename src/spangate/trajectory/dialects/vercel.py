"""The Vercel AI SDK up to version 6. Version 7 uses the standard names."""

from spangate.trajectory.dialects.dialect import Dialect, roles

_METADATA = "ai.telemetry.metadata."
_CALLS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")

DIALECT = Dialect(
    "vercel-ai",
    "ai.operationId",
    {
        "role": roles(
            "{ai.operationId}",
            model=tuple(f"{call}.{'doStream' if 'stream' in call else 'doGenerate'}" for call in _CALLS),
            tool=("ai.toolCall",),
            agent=_CALLS,
        ),
        "conversation_id": tuple(f"{{{_METADATA}{key}}}" for key in ("conversationId", "sessionId", "threadId")),
        "user_id": f"{{{_METADATA}userId}}",
        "agent": "{ai.telemetry.functionId}",
        "framework_version": r"regexp_extract({ai.request.headers.user-agent}, '\bai/(\S+)', 1)",
        "model": ("{ai.response.model}", "{ai.model.id}"),
        "provider": "split_part({ai.model.provider}, '.', 1)",
        "input_tokens": ("{ai.usage.inputTokens}", "{ai.usage.promptTokens}"),
        "cached_tokens": "{ai.usage.cachedInputTokens}",
        "output_tokens": ("{ai.usage.outputTokens}", "{ai.usage.completionTokens}"),
        "input": "chat_parts(listed({ai.prompt.messages}, ['$']), NULL)",
        "output": (
            "list_concat(list_transform(listed({ai.response.toolCalls}, ['$']), lambda c: part('call', 'assistant',"
            " field(c, '$.toolCallId'), field(c, '$.toolName'), coalesce(field(c, '$.input'), field(c, '$.args')))),"
            " said('assistant', {ai.response.text}))",
            "said('assistant', {ai.response.text})",
            "said('assistant', {ai.response.object})",
        ),
        "wants_tool": "contains({ai.response.finishReason}, 'tool')",
        "garbled": "NOT json_valid({ai.response.toolCalls})",
        "tool_definitions": "{ai.prompt.tools}",
        "tool": "{ai.toolCall.name}",
        "call_id": "{ai.toolCall.id}",
        "arguments": ("{ai.toolCall.args}", "{ai.toolCall.input}"),
        "result": ("{ai.toolCall.result}", "{ai.toolCall.output}"),
    },
    metadata_prefix=_METADATA,
)
