"""The Vercel AI SDK. Version 7 uses the standard names, unless its `LegacyOpenTelemetry` is chosen."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, roles

_METADATA = "ai.telemetry.metadata."
_CONTEXT = "ai.settings.context."
_CONVERSATION = ("conversationId", "sessionId", "threadId")
_CALLS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")

OPERATIONS = Dialect(
    "vercel-ai",
    "ai.operationId",
    {
        "role": roles(
            "{ai.operationId}",
            model=tuple(f"{call}.{'doStream' if 'stream' in call else 'doGenerate'}" for call in _CALLS),
            tool=("ai.toolCall",),
            agent=_CALLS,
        ),
        "conversation_id": tuple(f"{{{_METADATA}{key}}}" for key in _CONVERSATION),
        "user_id": f"{{{_METADATA}userId}}",
        "agent": "{ai.telemetry.functionId}",
        "framework_version": r"regexp_extract({ai.request.headers.user-agent}, '\bai/(\S+)', 1)",
        "model": ("{ai.response.model}", "{ai.model.id}"),
        "provider": "split_part({ai.model.provider}, '.', 1)",
        "input_tokens": ("{ai.usage.inputTokens}", "{ai.usage.promptTokens}"),
        "cached_tokens": ("{ai.usage.cachedInputTokens}", "{ai.usage.inputTokenDetails.cacheReadTokens}"),
        "cache_write_tokens": (
            "{ai.usage.inputTokenDetails.cacheWriteTokens}",
            "field({ai.response.providerMetadata}, '$.anthropic.cacheCreationInputTokens')",
        ),
        "reasoning_tokens": ("{ai.usage.reasoningTokens}", "{ai.usage.outputTokenDetails.reasoningTokens}"),
        "total_tokens": "{ai.usage.totalTokens}",
        "output_tokens": ("{ai.usage.outputTokens}", "{ai.usage.completionTokens}"),
        "input": formats.chat("{ai.prompt.messages}"),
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

VERSION_7 = Dialect(
    "vercel-ai",
    None,
    {
        "conversation_id": tuple(f"{{{_CONTEXT}{key}}}" for key in _CONVERSATION),
        "user_id": f"{{{_CONTEXT}userId}}",
    },
    metadata_prefix=_CONTEXT,
)

DIALECTS = (OPERATIONS, VERSION_7)
