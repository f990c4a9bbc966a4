"""pydantic-ai: the standard names, and a few of its own from its earlier formats."""

from spangate.trajectory.dialects.dialect import Dialect

_EVENTS = "listed({events}, ['$'])"


def _returned(result: str) -> str:
    """A tool may wrap its result in a ToolReturn, which is then recorded whole."""
    return f"CASE WHEN ({result} ->> 'kind') = 'tool-return' THEN {result} ->> 'return_value' END"


def _decided(approved: str) -> str:
    """The ids in the span's approval events. An approval is on the call's own span, and a denial on one around it."""
    return (
        "list_transform(list_filter({events:pydantic_ai.approval.decision},"
        f" lambda e: lower(e.attributes['pydantic_ai.approval.approved']) = '{approved}'),"
        " lambda e: e.attributes['gen_ai.tool.call.id'])"
    )


DIALECT = Dialect(
    "pydantic-ai",
    "logfire.json_schema",
    {
        "role": "CASE WHEN {agent_name} IS NOT NULL AND {span:name} LIKE '% run' THEN 'agent' END",
        "agent": "{agent_name}",
        "cost_usd": "{operation.cost}",
        "output": "said('assistant', {final_result})",
        # Its first format lists a call's messages in one attribute, with the reply last.
        "raw_request": f"to_json(list_filter({_EVENTS}, lambda e: NOT json_exists(e, '$.message')))",
        "raw_response": f"list_filter({_EVENTS}, lambda e: json_exists(e, '$.message'))[1]",
        "answer_tools": "json_extract_string({model_request_parameters}, '$.output_tools[*].name')",
        "arguments": "{tool_arguments}",
        "result": (*map(_returned, ("{gen_ai.tool.call.result}", "{tool_response}")), "{tool_response}"),
        "approved": f"nullif(list_contains({_decided('true')}, {{gen_ai.tool.call.id}}), false)",
        "denied_calls": _decided("false"),
        "approver": "{pydantic_ai.approval.answered_by}",
        "resume": "CASE WHEN {pydantic_ai.new_message_index} <> '0' THEN 'null' END",
        "paused": "nullif({pydantic_ai.tool.deferral.name} = 'ApprovalRequired', false)",
    },
)
