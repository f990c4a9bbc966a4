"""A rule's query for people to read and run: its values written in, and its lines indented by depth."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise

from spangate.authoring import standalone
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.messages import suggest
from spangate.errors import NotFoundError

_WIDTH = 88
_CLAUSES = {"FROM", "WHERE", "AND", "OR", "ON", "WHEN", "THEN", "ELSE", "END", "UNION", "GROUP", "QUALIFY"}
# Quoted text and comments are whole tokens, so that nothing inside them is changed.
_TOKEN = re.compile(
    r"""
    (?<!\w)[eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+' | "[^"]*" | --[^\n]* | /\*.*?\*/
    | \$(?P<tag>(?:[A-Za-z_]\w*)?)\$.*?\$(?P=tag)\$ | \$?\w+ | \s+ | .
    """,
    re.VERBOSE | re.DOTALL,
)


def of_rule(contract: Contract, rule_id: str) -> str:
    rules = {rule.id: rule for rule in contract.rules}
    if rule_id not in rules:
        raise NotFoundError(f"the contract {contract.name} has no rule {rule_id!r}; {suggest(rule_id, rules)}")
    values = duck.Parameters()
    lines: list[list[str]] = [[]]
    for token in (match[0] for match in _TOKEN.finditer(standalone.findings(contract, rules[rule_id], values))):
        if token.isspace() and "\n" in token:
            lines.append([])
        elif token[0] == "'" and not token.replace("\n", "").isprintable():
            # Printing would change a tab or a control code in it.
            lines[-1].append(_literal(token[1:-1].replace("''", "'")))
        else:
            lines[-1].append(_literal(values[token[1:]]) if token[0] == "$" and token[1:] in values else token)
    return _indented([part for line in lines if line for part in _wrapped(line)])


def _wrapped(line: list[str]) -> Iterator[list[str]]:
    """Breaks a long line at the shallowest of its spaces that fit, before a clause if it can."""
    while sum(map(len, line)) > _WIDTH:
        breaks: list[tuple[bool, int, int]] = []
        depth = width = 0
        for position, (token, following) in enumerate(pairwise(line)):
            depth, width = depth + (token == "(") - (token == ")"), width + len(token)
            if width > _WIDTH and breaks:
                break
            if token.isspace() and position:
                natural = following in _CLAUSES or line[position - 1] == ","
                breaks.append((not natural, depth, -position))
        if not breaks:
            break
        position = -min(breaks)[2]
        yield line[:position]
        line = line[position + 1 :]
    yield line


def _indented(lines: list[list[str]]) -> str:
    """A line is one level deeper than the line that opened the innermost bracket around it."""
    written = []
    open_at: list[int] = []
    for line in lines:
        level = open_at[-1] + (line[0].upper() not in (")", "END")) if open_at else 0
        written.append("    " * level + "".join(line).strip())
        for token in map(str.upper, line):
            if token in ("(", "CASE"):
                open_at.append(level)
            elif token in (")", "END") and open_at:
                open_at.pop()
    return "\n".join(written)


def _literal(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if isinstance(value, float):
        return f"('{value!r}'::DOUBLE)"
    if not isinstance(value, str):
        return "NULL" if value is None else repr(value)
    if value.isprintable():
        return duck.literal(value)
    pieces = (
        duck.literal("".join(run)) if plain else " || ".join(f"chr({ord(character)})" for character in run)
        for plain, run in groupby(value, str.isprintable)
    )
    return f"({' || '.join(pieces)})"
