"""MLflow Tracing, which encodes every attribute as JSON."""

from spangate.trajectory.dialects import langchain
from spangate.trajectory.dialects.dialect import Dialect, combined, roles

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
            "input": "chat_parts(listed({mlflow.spanInputs}, ['$.messages', '$[0]']), NULL)",
            "output": "chat_parts(single({mlflow.spanOutputs},"
            " ['$.choices[0]', '$.generations[0][0]', '$.messages[#-1]']), 'assistant')",
            "tool_definitions": "{mlflow.chat.tools}",
            "tool": "{span:name}",
            "call_id": "{tool_call_id}",
            "arguments": "{mlflow.spanInputs}",
            "result": "{mlflow.spanOutputs}",
        },
    ),
    quotes_text=True,
)
