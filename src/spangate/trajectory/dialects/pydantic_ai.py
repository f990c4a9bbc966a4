"""pydantic-ai: the standard names, and a few of its own from its earlier formats."""

from spangate.trajectory.dialects.dialect import Dialect

DIALECT = Dialect(
    "pydantic-ai",
    "logfire.json_schema",
    {
        "role": "CASE WHEN {agent_name} IS NOT NULL AND {span:name} = 'agent run' THEN 'agent' END",
        "agent": "{agent_name}",
        "cost_usd": "{operation.cost}",
        "output": "said('assistant', {final_result})",
        "answer_tools": "json_extract_string({model_request_parameters}, '$.output_tools[*].name')",
        "arguments": "{tool_arguments}",
        "result": "{tool_response}",
        "paused": "nullif({pydantic_ai.tool.deferral.name} = 'ApprovalRequired', false)",
    },
)
