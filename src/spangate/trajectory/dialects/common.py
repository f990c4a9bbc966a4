"""What any span can say: spangate's own `eval.*` attributes, and OpenTelemetry's way to record an error."""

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

ERRORS = Dialect(
    "errors",
    None,
    {
        "failed": (
            # LangGraph hands off to another agent by raising this.
            "CASE WHEN regexp_matches({exception.type} || ' ' || {exception.message},"
            r" '^\S* ?ParentCommand\b') THEN false END",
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
