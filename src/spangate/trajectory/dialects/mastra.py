"""Mastra, through its OpenTelemetry exporter or bridge. From version 1, agent and tool spans use the standard names.

A `model_generation` span is the whole tool loop, and each `model_step` in it is one model call with its tools.
Newer versions put a `model_inference` span in each step, which has the call's usage but not its output.
"""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect, roles

_METADATA = "mastra.metadata."
_TYPE = "{mastra.span.type}"
_MODEL = f"{{{_METADATA}modelMetadata}}"


def _step_output(output: str) -> str:
    return (
        f"list_concat(list_transform(listed({output}, ['$.toolCalls']), lambda c: part('call', 'assistant',"
        " field(c, '$.toolCallId'), field(c, '$.toolName'), coalesce(field(c, '$.args'), field(c, '$.input')))),"
        f" said('assistant', field({output}, '$.text')))"
    )


DIALECTS = (
    Dialect(
        "mastra",
        "mastra.span.type",
        {
            "role": (
                # A processor can end a step before it calls the model. Newer versions number their steps, and such
                # a step is a model call only to pass its output to the inference inside it.
                f"CASE WHEN {_TYPE} = 'model_step' AND ({{mastra.model_step.output}} IS NOT NULL"
                " OR {mastra.model_step.step_index} IS NULL) THEN 'model' END",
                roles(
                    _TYPE,
                    agent=("agent_run", "workflow_run"),
                    tool=("tool_call", "mcp_tool_call"),
                    chain=("model_step", "model_chunk"),
                ),
            ),
            "conversation_id": (f"{{{_METADATA}threadId}}", "{threadId}"),
            "user_id": (f"{{{_METADATA}userId}}", f"{{{_METADATA}resourceId}}"),
            "model": f"field({_MODEL}, '$.modelId')",
            "provider": (
                r"regexp_replace({gen_ai.provider.name}, '\.(chat|responses|messages|generative-ai)$', '')",
                f"split_part(field({_MODEL}, '$.modelProvider'), '.', 1)",
            ),
            "cached_tokens": "{gen_ai.usage.cached_input_tokens}",
            "input": (
                formats.chat("array_in({mastra.model_step.input}, ['$.body.messages', '$.body.input'])"),
                "CASE WHEN regexp_matches({mastra.agent_run.input}, '^[^[{]')"
                " THEN said('user', {mastra.agent_run.input}) END",
            ),
            "output": (
                _step_output("{mastra.model_step.output}"),
                # Before version 1, every kind of span had the same attribute.
                f"CASE WHEN {{output}} IS NOT NULL AND {_TYPE} IN ('model_step', 'model_generation', 'llm_generation')"
                f" THEN {_step_output('{output}')} END",
                # The agent's own `text` joins what the model said in every step, so the last step has the answer.
                "said('assistant', field({mastra.agent_run.output}, '$.object'))",
            ),
            "arguments": "{gen_ai.tool.input}",
            "result": "{gen_ai.tool.output}",
            "error_type": "CASE WHEN {error.type} = 'unknown' THEN {exception.type} END",
        },
        metadata_prefix=_METADATA,
    ),
)
