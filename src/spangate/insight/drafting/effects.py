"""Whether a tool changes something. Any sign that it may is enough to guard it, and so is no sign at all."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from spangate.core.messages import count

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SERVER_PREFIX = re.compile(r".*(__|[./:])")
_IDENTIFIER = re.compile(r"(\w+[_-])?(ids?|number|sku|url|email)|\w*[a-z](Ids?|ID)", re.ASCII)
_READS = re.compile(
    "calculate|can|check|count|describe|fetch|find|get|glob|grep|inspect|is|list|look|lookup|query|read|retrieve"
    "|search|show|think|view"
)
# These are seldom nouns, so they count wherever they stand in a name.
_ONLY_VERBS = (
    "acknowledge|activate|add|append|apply|approve|assign|cancel|cordon|create|deactivate|delete|destroy|disable"
    "|enable|erase|evict|insert|kill|modify|publish|purge|reboot|refuel|reject|remove|rename|replace|revert|revoke"
    "|send|submit|suspend|terminate|truncate|uninstall|upsert|wipe"
)
_WRITES = re.compile(
    f"{_ONLY_VERBS}|archive|block|book|buy|change|charge|clear|close|commit|deploy|drain|drop|edit|escalate|exchange"
    "|flush|grant|install|issue|lock|make|mark|merge|move|notify|patch|pause|pay|place|post|promote|push|put|refund"
    "|reset|resize|restart|restore|resume|return|roll|rollback|rotate|save|scale|schedule|set|silence|start|stop"
    "|toggle|transfer|trigger|unlock|update|upgrade|upload|write"
)
# A name that goes on like this does more than its first verb, as check_in and get_or_make do.
_MORE = {"and", "or", "then"}
_PARTICLES = {"in", "out", "off"}
# A tool that takes one of these does whatever it is told.
_FREE_FORM = {"sql", "statement", "command", "cmd", "script", "method", "action", "operation", "mutation"}
_QUERIED = {"sql", "db", "database", "graphql", "cypher"}
# The first word of a sentence, or of a further thing that the tool does.
_CLAUSE = re.compile(r"(?:^|[.;:!]\s|\n|\b(?:and|then|also|will|or)\s)\W*(?=([a-z]+))")
_SIGNATURE = re.compile(r"^[\w.-]+\(.*?\)( -> \S+)?", re.DOTALL)


@dataclass(frozen=True)
class Declared:
    """What a tool says of itself. The hints are MCP's, and None where it gives none."""

    description: str | None = None
    read_only: bool | None = None
    destructive: bool | None = None


@dataclass(frozen=True)
class Usage:
    """What the runs show of a tool."""

    arguments: list[str]
    # The runs in which it needed an approval, and in which a call of it had an idempotency key.
    approvals: int = 0
    idempotent: int = 0


@dataclass(frozen=True)
class Effect:
    kind: Literal["changes", "unsure", "reads"]
    # For a comment. It holds no text from traces.
    why: str


def of_tool(name: str, declared: Declared, usage: Usage) -> Effect:
    if declared.read_only is False or (declared.destructive and not declared.read_only):
        return Effect("changes", f"its MCP hint says {'destructive' if declared.destructive else 'not read-only'}")
    verbs = _verbs_in(declared.description)
    signs = list(_signs_of_change(name, verbs, usage))
    if declared.read_only:
        against = [*signs, *(["another says destructive"] if declared.destructive else [])]
        if against:
            return Effect("unsure", f"its MCP hint says read-only, but {against[0]}")
        return Effect("reads", "its MCP hint says read-only")
    words = _words(name)
    first = next((word for word in words if _READS.fullmatch(word) or _WRITES.fullmatch(word)), "")
    name_reads, text_reads = bool(_READS.fullmatch(first)), bool(verbs and _READS.fullmatch(verbs[0]))
    if signs:
        if name_reads or text_reads:
            return Effect("unsure", f"it sounds like a read, but {signs[0]}")
        return Effect("changes", "; ".join(signs))
    if _FREE_FORM & {each.lower() for each in usage.arguments} or (first == "query" and _QUERIED & {*words}):
        return Effect("unsure", "it does whatever its arguments say")
    if _MORE & {*words} or (name_reads and _PARTICLES & {*words[1:2], words[-1]}):
        return Effect("unsure", "its name says that it does more than read")
    # A word before the verb may be a server's name, or a verb that is not known here.
    leads = name_reads and words[0] == first
    if not (leads or text_reads):
        return Effect("unsure", "nothing shows that it only reads")
    sources = " and ".join(["name"] * name_reads + ["description"] * text_reads)
    return Effect("reads", f"unsure: a guess from its {sources}")


def named_to_write(tool: str) -> bool:
    """By the first verb in its name."""
    verbs = (word for word in _words(tool) if _READS.fullmatch(word) or _WRITES.fullmatch(word))
    return bool(_WRITES.fullmatch(next(verbs, "")))


def is_identifier(argument: str) -> bool:
    return bool(_IDENTIFIER.fullmatch(argument))


def _signs_of_change(name: str, verbs: list[str], usage: Usage) -> Iterator[str]:
    words = _words(name)
    said = (
        filter(_WRITES.fullmatch, words) if named_to_write(name) else (w for w in words if re.fullmatch(_ONLY_VERBS, w))
    )
    if verb := next(iter(said), None):
        yield f'its name says "{verb}"'
    # "Returns" says what comes back.
    if verb := next((verb for verb in verbs if _WRITES.fullmatch(verb) and verb != "return"), None):
        yield f'its description says "{verb}"'
    if usage.approvals:
        yield f"it needed an approval in {count(usage.approvals, 'run')}"
    if usage.idempotent:
        yield f"it had an idempotency key in {count(usage.idempotent, 'run')}"


def _words(name: str) -> list[str]:
    """Without a server's prefix, unless the verb is in that, as in `delete.order`."""
    words = [word.lower() for word in _WORD.findall(name)]
    own = [word.lower() for word in _WORD.findall(_SERVER_PREFIX.sub("", name, count=1))]
    return words if not own or any(map(_WRITES.fullmatch, words[: -len(own)])) else own


def _verbs_in(description: str | None) -> list[str]:
    """The word that opens each clause, without the ending of "deletes" or "modifies"."""
    text = _SIGNATURE.sub("", (description or "")[:2000].strip()).lower()
    # What follows is about the arguments and the result.
    text = re.split(r"\b(?:args|arguments|parameters|returns):", text)[0]
    return [_stem(word) for word in _CLAUSE.findall(text)]


def _stem(word: str) -> str:
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), re.sub("ies$", "y", word))
    return next((form for form in forms if _READS.fullmatch(form) or _WRITES.fullmatch(form)), word)
