"""OpenInference for BeeAI, which writes a span for each event, named like tool.search.wikipedia.start-3."""

from spangate.trajectory.dialects.dialect import Dialect

_KIND = "{openinference.span.kind}"
# The attributes `target` and `name` say the same, but a long streamed reply pushes them out of its span.
_NAME = r"'^([\w.]+)\.(\w+)-\d+$'"
_TARGET, _PHASE = (f"regexp_extract({{span:name}}, {_NAME}, {group})" for group in (1, 2))
_IS_EVENT = f"{_KIND} IS NOT NULL AND contains({{span:scope_name}}, 'beeai') AND {_PHASE} <> ''"
# The tracer drops some events of a tool. The agent's update with that tool's output then stands for the call.
_EVENT = (
    f"CASE WHEN {_KIND} IN ('LLM', 'TOOL') THEN CASE {_PHASE} WHEN 'start' THEN 'start'"
    " WHEN 'success' THEN 'end' WHEN 'error' THEN 'end' END"
    f" WHEN {_PHASE} = 'update' AND {{tool.name}} IS NOT NULL AND {{output.value}} IS NOT NULL THEN 'report' END"
)
_WHOLE_EVENT = f"{{target}} IS NOT NULL AND {_IS_EVENT}"
_REPR_TEXT = r"""regexp_extract({output.value}, '^\{''role'': ''assistant'', ''text'': [''"](.*)[''"]\}$', 1)"""

DIALECT = Dialect(
    "openinference",
    None,
    {
        "role": f"CASE WHEN {_IS_EVENT} THEN CASE WHEN {_EVENT} IS NULL THEN 'chain'"
        f" WHEN {_KIND} = 'LLM' THEN 'model' ELSE 'tool' END END",
        "event": f"CASE WHEN {_IS_EVENT} THEN {_EVENT} END",
        "event_of": f"CASE WHEN {_IS_EVENT} THEN {_TARGET} END",
        "tool": f"CASE WHEN {_WHOLE_EVENT} THEN coalesce({{tool.name}}, split_part({_TARGET}, '.', -1)) END",
        "arguments": f"CASE WHEN {_WHOLE_EVENT} THEN {{tool.parameters}} END",
        "failed": f"CASE WHEN {_WHOLE_EVENT} AND {_PHASE} = 'error' THEN true END",
        "output": (
            f"CASE WHEN {{beeai.version}} IS NOT NULL THEN said('assistant', unescaped(nullif({_REPR_TEXT}, ''))) END",
            # Each chunk of a streamed reply is a message.
            f"CASE WHEN {_WHOLE_EVENT} AND list_bool_and(list_transform({{messages:llm.output_messages.}},"
            " lambda p: p.kind = 'text')) THEN said('assistant', array_to_string(list_transform("
            "{messages:llm.output_messages.}, lambda p: p.text), '')) END",
        ),
    },
)
