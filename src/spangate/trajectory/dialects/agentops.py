"""AgentOps' agents and tools. Its model calls have OpenLLMetry's names."""

from spangate.trajectory.dialects import openllmetry
from spangate.trajectory.dialects.dialect import Dialect, roles

_KIND, _INPUT = "{agentops.span.kind}", "{agentops.tool.input}"

DIALECT = Dialect(
    "agentops",
    "agentops.span.kind",
    {
        "role": roles(_KIND, tool=("tool",), agent=("agent",), guardrail=("guardrail",)),
        "agent": f"CASE WHEN {_KIND} = 'agent' THEN coalesce({{agent.name}}, {{operation.name}}) END",
        "tool": ("{tool.name}", "{operation.name}"),
        "arguments": (openllmetry.python_arguments(_INPUT), _INPUT, "{tool.parameters}"),
        "result": "{agentops.tool.output}",
        "failed": "nullif({tool.status} = 'failed', false)",
    },
)
