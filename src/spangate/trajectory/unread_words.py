"""The words by which producers that no dialect knows name a tool or model call, and its parts.

Patterns match a name's words, in lower case with one space between them: `ai.toolCall.name` is `ai tool call name`.
"""

import re
from functools import lru_cache

import polars as pl

_WORD_START = r"([a-z0-9])([A-Z])|([A-Z])([A-Z][a-z]{2})"
_BETWEEN_WORDS = r"[^a-z0-9]+"

_TOOL = r"(^| )(tool|function call|action group)( (call|use|definition|execution|invocation|request|function|info))*"
_FUNCTION = r"(^| )(function|action|skill|plugin)"
_TOKENS = r"(^| )(({0}) tokens?( count| used)?|(tokens?( count| usage)?|usage( details)?) ({0}))$"
_INPUT = "arguments|args|inputs?|parameters|params"
_OUTPUT = "results?|outputs?|response|return"
_FORM = r"( (value|json|data|text|content|messages|body))?$"

# What an attribute holds, by its key. The first pattern that matches counts, and None means nothing of interest.
_PARTS: tuple[tuple[str | None, str], ...] = (
    ("plumbing", r"^(http (request )?method|db (system( name)?|statement|query text)|messaging system)$"),
    (None, r"^(https?|url|db|net|network|server|client|code|faas|process|host|device|cloud|k8s|exception|eval) "),
    (None, r"(^| )(max|limit|budget|remaining|estimated|aggregated|available|mime|choice|schema|parent|build)( |$)"),
    # An item of a list, such as a message or a tool on offer.
    (None, r" \d+( |$)"),
    ("embedding", r"(^| )(embeddings?|reranker)( |$)"),
    ("call_id", rf"{_TOOL} id$"),
    ("tool", rf"{_TOOL} name$|(^| )tool$"),
    ("arguments", rf"{_TOOL} ({_INPUT}){_FORM}"),
    ("result", rf"{_TOOL} ({_OUTPUT}){_FORM}"),
    ("function", rf"{_FUNCTION}( name)?$"),
    ("function_arguments", rf"{_FUNCTION} ({_INPUT}){_FORM}"),
    ("cached_tokens", r"(^| )(cached|cache read)( input)? tokens$"),
    (None, r"(^| )(cached?|reasoning|audio)( |$)"),
    ("input_tokens", _TOKENS.format("input|prompt|in|usage request")),
    ("output_tokens", _TOKENS.format("output|completion|out|candidates|usage response|generated")),
    ("total_tokens", _TOKENS.format("total")),
    ("model", r"(^| )model( (name|id))?$|^llm( name)?$"),
    ("error", r"(^| )(is error|error|failed)$"),
    (None, r"(^| )(error|content|input|output|response|message|part|finish) (type|kind)$"),
    ("kind", r"(^| )(kind|type|subtype|op|operation( name| id)?|category|mcp method( name)?)$"),
    ("prompt", rf"(^| )(?<!output )(prompts?|messages|chat ctx|llm (request|input)){_FORM}"),
    ("completion", rf"(^| )(completions?|choices|llm (response|output)){_FORM}"),
    ("input", rf"(^| )({_INPUT}){_FORM}"),
    ("output", rf"(^| )({_OUTPUT}){_FORM}"),
    ("container", r"(^| )(attributes|metadata|metrics|usage( details)?|body|data|payload|details)$"),
)
PARTS = tuple(dict.fromkeys(part for part, _ in _PARTS if part))

_USAGE_FIELDS = ("input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "inputTokens", "outputTokens")
_RESPONSE_FIELDS = (
    "model",
    *(f"usage.{field}" for field in _USAGE_FIELDS),
    "usageMetadata.promptTokenCount",
    "usageMetadata.candidatesTokenCount",
)
# The fields to look for where an attribute holds a JSON object.
JSON_FIELDS = {
    "output": _RESPONSE_FIELDS,
    "completion": _RESPONSE_FIELDS,
    "container": (
        *("type", "kind", "tool", "tool_name", "toolName", "arguments", "args", "result"),
        *_USAGE_FIELDS,
        *_RESPONSE_FIELDS,
    ),
}

# A key that gives the kind of the span itself, unlike `product.type`.
SPAN_KIND_KEY = re.compile(
    r"(^| )(span|observation|operation|op|run|step|node|component|entity|event|call|trace|subtype|mcp|ai|llm|agent)"
    r"( |$)|^(\w+ )?kind$|^type$"
)
TOOL_KIND = (
    r"(^| )(tool|function call|action group)( (call|use|execution|invocation|invoker|run|result|execute))?$"
    r"|^tools call$"
)
MODEL_KIND = (
    r"(^| )(llm|lm|chat model|language model|(chat|text) completions?|generate content|chat generator"
    r"|gen ai chat)"
    r"( (call|request|generation|invocation|inference))?$|^model (call|request|generation|invocation|inference)$"
    r"|(^| )(lm chat|chat completions create)( |$)"
)
# These are also the kinds of a chat room's and a database mapper's spans, so they need a second sign.
VAGUE_MODEL_KIND = r"^(chat|model|generation|generate|completion|inference)$"

TOOL_NAME = (
    r"(^| )((execute|exec|call|calling|run|running|invoke|use) tool|tools call|function tool"
    r"|tool (call|use|exec|execute|execution|invoke|invocation|run))( |$)"
)
VAGUE_TOOL_NAME = r"^tool( |$)| tool$|^\w+ tool result$|(^| )(function call|action group)( |$)"
RUNS_TOOL = r"(?i)^((execute|call|run|invoke)[_ ]tool|tools/call)[ :]"
# The start of a span's name, as it is written, where the rest is the tool's name.
BEFORE_TOOL = r"(?i)^((?:\w+[._ ])?tools?(?:[._/ ]?(?:call|use|exec|execute|execution|invoke|run))?[:./ ]+)[\w-]+$"
MODEL_NAME = (
    r"(^| )(chat completions?|generate content|(call|invoke) llm|llm (call|request|generate|invoke|chat|completion)"
    r"|invoke model|gen ai choice|inference operation details)( |$)"
)
VAGUE_MODEL_NAME = (
    r"(^| )(llm|lm|chat|completions?|generate|generation|inference|converse|messages create|model call)( |$)"
)
# Work that is about calls, and is none.
ABOUT_CALLS = (
    r"(^| )(regist\w+|list tools|discover\w*|definitions?|schemas?|pars\w+|prepar\w+|format\w*|validat\w+|select\w*"
    r"|approv\w+|permissions?|policy|authori[sz]\w+|auth|decision|cache|setup|init\w*|load\w*|wrap|middleware|hooks?"
    r"|usage|billing|cost|metrics?|quota|rate limit\w*|rout\w+|chunk|delta|count tokens|tokeni[sz]\w+)( |$)"
)
NOT_CHAT = r"embed|rerank|moderation|whisper|transcri|speech|(^| )(tts|stt|retriev\w+)( |$)"
MODEL_FAMILY = r"gpt|claude|gemini|gemma|llama|mi[sx]tral|qwen|deepseek|grok|command r|nova |(^| )(o\d|phi)( |$)"

# A request for a tool in a provider's raw response.
RAW_TOOL_REQUEST = (
    r'"(tool_calls|toolCalls)"\s*:\s*\[\s*\{|"(function_call|functionCall|toolUse)"\s*:\s*\{\s*"'
    r'|"type"\s*:\s*"(\w*tool_use|tool-call|\w+_call)"'
    r'|"(finish|stop)_?[rR]eason"\s*:\s*"(tool.?(calls?|use)|function_calls?)"'
)


def words(names: pl.Expr) -> pl.Expr:
    spaced = names.str.replace_all(_WORD_START, "${1}${3} ${2}${4}").str.to_lowercase()
    return spaced.str.replace_all(_BETWEEN_WORDS, " ").str.strip_chars()


def words_of(key: str) -> str:
    return re.sub(_BETWEEN_WORDS, " ", re.sub(_WORD_START, r"\1\3 \2\4", key).lower()).strip()


@lru_cache(maxsize=1 << 14)
def part_of(key: str) -> str | None:
    """What the attribute would hold if its span were a call."""
    text = words_of(key[-200:])
    part = next((part for part, pattern in _PARTS if re.search(pattern, text)), None)
    return None if part == "kind" and not SPAN_KIND_KEY.search(text) else part
