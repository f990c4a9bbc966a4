"""What any span can say: spangate's own `eval.*` attributes, its content under common names, and its error."""

from spangate.trajectory.dialects.dialect import Dialect

_REFUSALS = "'(?i)(^|[.])(blocked|policy_?(denied|violation)|(tool_?)?denied|rejected)(error)?$'"
_PAUSES = r"'^([\w.]*[.])?(GraphInterrupt|NodeInterrupt|ApprovalRequired)\b'"

EVAL = Dialect(
    "eval",
    None,
    {
        "role": "CASE WHEN {eval.handoff.to} IS NOT NULL THEN 'handoff' END",
        "cost_usd": "{eval.cost.usd}",
        "tool": ("{eval.approval.tool}", "{eval.handoff.to}"),
        "arguments": "{eval.approval.arguments}",
        "approver": "{eval.approval.by}",
        "decision": "lower({eval.approval.decision})",
        "idempotency_key": ("{eval.idempotency_key}", "{idempotency_key}"),
        "blocked": "{eval.tool.blocked}",
    },
)

# Names that several producers use outside any convention.
CONTENT = Dialect(
    "content",
    None,
    {
        "raw_request": (
            "{input.value}",
            "{gen_ai.request.messages}",
            "{gen_ai.prompt}",
            "{gen_ai.content.prompt}",
            "{request_data}",
        ),
        "raw_response": (
            "{output.value}",
            "{gen_ai.completion}",
            "{gen_ai.content.completion}",
            "{gen_ai.response.text}",
            "{response_data}",
        ),
        "output": "said('assistant', {gen_ai.output})",
        "arguments": (
            "{gen_ai.tool.arguments}",
            "{gen_ai.tool.args}",
            "{gen_ai.tool.input}",
            "{tool.arguments}",
            "{input.value}",
        ),
        "result": (
            "{gen_ai.tool.result}",
            "{gen_ai.tool.output}",
            "{gen_ai.output}",
            "{tool.result}",
            "{output.value}",
        ),
    },
)

ERRORS = Dialect(
    "errors",
    None,
    {
        "failed": (
            # LangGraph hands off to another agent by raising this.
            "CASE WHEN regexp_matches({exception.type} || ' ' || {exception.message},"
            r" '^\S* ?ParentCommand\b') THEN false END",
            # OpenAI Agents follows the first of several hand-offs, and notes the others as an error on its span.
            "CASE WHEN {span:status_message} LIKE 'Multiple handoffs requested%' THEN false END",
            "nullif({span:status} = 'error', false)",
            "nullif({error.type} <> '', false)",
        ),
        "succeeded": "{span:status} = 'ok'",
        "blocked": f"regexp_matches({{error.type}}, {_REFUSALS})",
        "paused": tuple(
            f"nullif(regexp_matches({{{source}}}, {_PAUSES}), false)"
            for source in ("exception.type", "error.type", "exception.message", "span:status_message")
        ),
        "error_type": (
            "{error.type}",
            # Some tracers wrap every error in a bare Exception, and keep the real type in its message.
            "nullif({exception.type}, 'Exception')",
            r"regexp_extract({exception.message}, '^([\w.]+(?:Error|Exception|Timeout))\b', 1)",
            "{exception.type}",
        ),
        "error_message": ("{exception.message}", "{span:status_message}"),
    },
)
