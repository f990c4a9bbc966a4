"""Semantic Kernel. It follows the GenAI conventions, but also calls a prompt a tool, and keeps some older names."""

from spangate.trajectory.dialects import formats
from spangate.trajectory.dialects.dialect import Dialect

# The application runs a prompt as a kernel function. `invoke_prompt` gives that function 16 random letters as a name.
_RETURNS_MESSAGES = r"regexp_matches({gen_ai.tool.call.result}, '^\[+(Streaming)?(ChatMessage|Text)Content\(')"
_IS_UNNAMED = "regexp_full_match({gen_ai.tool.name}, '[A-Za-z]{16}') AND {gen_ai.tool.description} IS NULL"
_IS_PROMPT = (
    "{span:scope_name} = 'semantic_kernel.functions.kernel_function' AND {gen_ai.tool.call.id} IS NULL"
    f" AND coalesce({_RETURNS_MESSAGES}, {_IS_UNNAMED})"
)
_QUOTED = r"""(''(?:[^''\\]|\\.)*''|"(?:[^"\\]|\\.)*")"""
_PROMPT_REPLY = rf"regexp_extract({{gen_ai.tool.call.result}}, '\bTextContent\(.*?, text={_QUOTED}', 1)"


def _event_messages(event: str, attribute: str, default_role: str) -> formats.Messages:
    messages = (
        f"list_filter({{events:{event}}}, lambda e: e.attributes['{attribute}'] <> '')[1].attributes['{attribute}']"
    )
    return formats.chat(messages, default_role)


# The span around the model and tool calls of one request.
LOOP = Dialect("semantic-kernel", "sk.available_functions", {})

ATTRIBUTES = Dialect(
    "semantic-kernel",
    None,
    {
        "role": (
            f"CASE WHEN {{gen_ai.tool.name}} IS NOT NULL AND {_IS_PROMPT} THEN 'agent' END",
            "CASE WHEN {gen_ai.response.finish_reason} IS NOT NULL AND {gen_ai.operation.name}"
            " IN ('chat.completions', 'chat.streaming_completions', 'text.completions') THEN 'model' END",
        ),
        "input_tokens": "{gen_ai.response.prompt_tokens}",
        "output_tokens": "{gen_ai.response.completion_tokens}",
        "wants_tool": "regexp_matches({gen_ai.response.finish_reason}, '(?i)tool|function_?call')",
        "input": (
            formats.chat("{gen_ai.agent.invocation_input}"),
            _event_messages("gen_ai.content.prompt", "gen_ai.prompt", "NULL"),
        ),
        "output": (
            formats.chat("to_json(items({gen_ai.agent.invocation_output})[-1:])", "'assistant'"),
            _event_messages("gen_ai.content.completion", "gen_ai.completion", "'assistant'"),
            f"CASE WHEN {_RETURNS_MESSAGES} THEN said('assistant', field(from_python({_PROMPT_REPLY}), '$')) END",
        ),
    },
)

DIALECTS = (LOOP, ATTRIBUTES)
