"""MLflow Tracing, which encodes every attribute as JSON."""

from spangate.trajectory.dialects import formats, langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

# AutoGen's own messages: a model's request and reply, and the events of an agent's run.
_AUTOGEN_MESSAGE = """CASE
    WHEN json_exists(m, '$.content[0].call_id') THEN list_transform(listed(m, ['$.content']), lambda c: part(
        'response', 'tool', field(c, '$.call_id'), field(c, '$.name'), field(c, '$.content'),
        failed := nullif(field(c, '$.is_error') = 'true', false)
    ))
    WHEN json_exists(m, '$.content[0].arguments') THEN list_transform(listed(m, ['$.content']), lambda c: part(
        'call', 'assistant', field(c, '$.id'), field(c, '$.name'), field(c, '$.arguments')
    ))
    WHEN field(m, '$.type') = 'UserMessage' OR field(m, '$.source') = 'user' THEN said('user', field(m, '$.content'))
    WHEN coalesce(field(m, '$.type') IN ('TextMessage', 'AssistantMessage'), true)
        THEN said('assistant', field(m, '$.content'))
END"""
_AUTOGEN_CALL = "{mlflow.message.format} = 'autogen' AND {mlflow.spanType} = 'LLM'"
_AUTOGEN_RUN = """{mlflow.chat.tools} IS NOT NULL AND contains({mlflow.spanOutputs}, '"ToolCallRequestEvent"')"""


def _autogen(when: str, array: str) -> formats.Messages:
    return formats.each(f"CASE WHEN {when} THEN {array} END", _AUTOGEN_MESSAGE)


DIALECT = Dialect(
    "mlflow",
    "mlflow.spanType",
    combined(
        langchain.metadata("metadata"),
        langchain.resume_beside_metadata("{mlflow.spanInputs}"),
        langchain.tool_message("mlflow.spanOutputs"),
        {
            "role": roles(
                "{mlflow.spanType}",
                otherwise="chain",
                model=("CHAT_MODEL", "LLM"),
                tool=("TOOL",),
                agent=("AGENT",),
                retrieval=("RETRIEVER",),
                memory=("MEMORY",),
                guardrail=("GUARDRAIL", "EVALUATOR"),
            ),
            "conversation_id": "{mlflow.trace.session}",
            "user_id": "{mlflow.trace.user}",
            "model": "{mlflow.llm.model}",
            "provider": "{mlflow.llm.provider}",
            "input_tokens": "field({mlflow.chat.tokenUsage}, '$.input_tokens')",
            "cached_tokens": "field({mlflow.chat.tokenUsage}, '$.cache_read_input_tokens')",
            "output_tokens": "field({mlflow.chat.tokenUsage}, '$.output_tokens')",
            "cache_write_tokens": "field({mlflow.chat.tokenUsage}, '$.cache_creation_input_tokens')",
            "total_tokens": "field({mlflow.chat.tokenUsage}, '$.total_tokens')",
            "raw_request": "{mlflow.spanInputs}",
            "raw_response": "{mlflow.spanOutputs}",
            "cost_usd": "field({mlflow.llm.cost}, '$.total_cost')",
            "input": (
                _autogen(_AUTOGEN_CALL, "array_at({mlflow.spanInputs}, ['$.messages'])"),
                formats.chat("array_at({mlflow.spanInputs}, ['$.messages', '$[0]'])"),
            ),
            "output": (
                _autogen(_AUTOGEN_CALL, "single({mlflow.spanOutputs}, ['$'])"),
                _autogen(_AUTOGEN_RUN, "array_at({mlflow.spanOutputs}, ['$.messages'])"),
                formats.chat(
                    "single({mlflow.spanOutputs}, ['$.choices[0]', '$.generations[0][0]', '$.messages[#-1]'])",
                    "'assistant'",
                ),
            ),
            "tool_definitions": "{mlflow.chat.tools}",
            "tool": "{span:name}",
            "call_id": "{tool_call_id}",
            "arguments": "{mlflow.spanInputs}",
            "result": "{mlflow.spanOutputs}",
        },
    ),
    quotes_text=True,
)
