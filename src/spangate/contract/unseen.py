"""Where a user's SQL cannot tell, because what it reads was not recorded or stands behind a pseudonym.

SQL answers "no match" for such content, which would count as a rule kept. So a condition is taken apart into its
single tests, and put together twice: once for the rows that surely meet it, and once for those that possibly do.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from spangate.contract import syntax
from spangate.contract.expressions import RUN, STEP, enclosed, type_of
from spangate.contract.syntax import Node, Read
from spangate.core import duck
from spangate.store.schemas import RUNS, STEPS

_USAGE = ("input_tokens", "output_tokens", "cost_usd")
# When a run or a step lacks a value that it should have. Arguments that were cut off are stored as one JSON string.
_MISSING_IN_RUN = {
    "final_answer": "final_answer IS NULL",
    "user_request": "user_request IS NULL",
    "tool_definitions": "tool_definitions IS NULL",
    "duration_s": "duration_s IS NULL",
    **{name: f"run.{name} IS NULL AND model_calls > 0" for name in _USAGE},
}
_MISSING_IN_STEP = {
    "arguments": """kind IN ('tool', 'approval') AND coalesce(arguments LIKE '"{%', true)""",
    "result": "status = 'ok' AND result IS NULL AND (kind = 'tool' OR (kind = 'model' AND final_answer IS NULL))",
    "error_message": "status = 'error' AND error_message IS NULL",
    "user_input": "run_id NOT IN (SELECT run_id FROM steps WHERE user_input IS NOT NULL)",
    **{name: f"kind = 'model' AND status = 'ok' AND {name} IS NULL" for name in _USAGE},
}
_CONTENT = ("arguments", "result", "error_message", "user_input", "user_request", "final_answer")
# Equal ids have equal pseudonyms, so redaction matters for these only where they are compared with a constant.
_IDS = ("user_id", "conversation_id", "labels", "keys", "approver")

# Tests that more text could only turn from false to true, and their opposites.
_MATCHES = re.compile(
    r"~~[*~]?|\^@|COMPARE_(EQUAL|IN)|regexp_(matches|full_match)|(json_|list_)?contains|(starts|ends)_with|prefix|suffix"
)
_MISMATCHES = re.compile(r"!~~\*?|COMPARE_(NOTEQUAL|NOT_IN)")
_NULL_TESTS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
# Redaction keeps the shape of a value, which is all that these look at.
_SHAPES = re.compile(r"OPERATOR_IS_(NOT_)?NULL|len(gth)?|strlen|json_(exists|keys|type|valid|array_length)")


@dataclass(frozen=True)
class Scope:
    """The rows that some SQL is about: `RUN` or `STEP`."""

    source: str
    # The contract says that the SQL is written for redacted values.
    compares_pseudonyms: bool = False


@lru_cache(maxsize=512)
def surely(condition: str, scope: Scope) -> str:
    return _holds(syntax.of_expression(condition), scope, sure=True)


@lru_cache(maxsize=512)
def possibly(condition: str, scope: Scope) -> str:
    return _holds(syntax.of_expression(condition), scope, sure=False)


def affects(expression: str, scope: Scope) -> str:
    """Whether anything that the expression reads is unseen in a row."""
    tree = syntax.of_expression(expression)
    return _any([test for read in syntax.reads(tree) for test in _unseen(read, tree, scope)])


@lru_cache(maxsize=512)
def rows_for(query: str, compares_pseudonyms: bool = False) -> str | None:
    """`run_id, step` of the rows that a query may need and cannot see. None if it reads no content."""
    selects = (node for node in syntax.walk(syntax.of_query(query)) if node.get("type") == "SELECT_NODE")
    found = [rows for select in selects for rows in _unseen_rows(select, compares_pseudonyms)]
    return " UNION ".join(dict.fromkeys(found)) or None


def rests_on_mismatch(query: str) -> bool:
    """Whether a query may return a row because it did not find something, which unseen content could hold."""
    return any(
        syntax.operator(node) in ("OPERATOR_NOT", "COMPARE_DISTINCT_FROM", "OPERATOR_COALESCE")
        or (_MISMATCHES.fullmatch(syntax.operator(node)) and {r.column for r in syntax.reads(node)} != {"run_id"})
        or node.get("join_type") in ("ANTI", "LEFT", "RIGHT", "FULL")
        or node.get("setop_type") == "EXCEPT"
        or node.get("having")
        for node in syntax.walk(syntax.of_query(query))
    )


def reads_one_table(query: str) -> bool:
    return sum("table_name" in node for node in syntax.walk(syntax.of_query(query))) == 1


def _holds(node: Node, scope: Scope, sure: bool, negated: bool = False) -> str:
    name = syntax.operator(node)
    if name == "OPERATOR_NOT":
        return _holds(syntax.operands(node)[0], scope, sure, not negated)
    if name in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
        joint = " AND " if (name == "CONJUNCTION_AND") != negated else " OR "
        return f"({joint.join(_holds(part, scope, sure, negated) for part in syntax.operands(node))})"
    test = f"try({enclosed(syntax.to_sql(node))}::BOOLEAN)"
    seen = f"{test} IS {'false' if negated else 'true'}"
    if not (doubts := [doubt for read in syntax.reads(node) for doubt in _unseen(read, node, scope)]):
        return f"({seen})"
    doubt = _any(doubts)
    # A match that is visible stands, whatever else is hidden.
    if _MATCHES.fullmatch(name) or _MISMATCHES.fullmatch(name):
        doubt = f"({doubt} AND {test} IS NOT {'true' if _MATCHES.fullmatch(name) else 'false'})"
    return f"({seen} AND NOT {doubt})" if sure else f"({seen} OR {doubt})"


def _unseen(read: Read, within: Node, scope: Scope) -> Iterator[str]:
    """Conditions under which a row does not show what `read` asks for."""
    uses = [node for node in syntax.walk(within) if read in map(syntax.as_read, _operands(node))]
    operators = [syntax.operator(node) for node in uses if not syntax.as_read(node)]
    of_run = scope.source == RUN or read.table == "run" or read.column not in STEPS.names
    # `result IS NULL` asks whether it was recorded, and the row answers that.
    asks_if_recorded = not read.path and operators and all(name in _NULL_TESTS for name in operators)
    if (missing := (_MISSING_IN_RUN if of_run else _MISSING_IN_STEP).get(read.column)) and not asks_if_recorded:
        yield missing
    constants = [text for node in uses if not syntax.as_read(node) for text in syntax.texts(node)]
    expects_pseudonyms = scope.compares_pseudonyms or any("[redacted" in text for text in constants)
    expects_pseudonyms |= any(syntax.operator(node) == "pseudonym" for node in syntax.walk(uses))
    only_shape = operators and all(map(_SHAPES.fullmatch, operators))
    hashed = read.column in _IDS and not constants and all(name.startswith("COMPARE") for name in operators)
    if read.column in (*_CONTENT, *_IDS) and not (expects_pseudonyms or only_shape or hashed):
        yield f"contains({_text_of(read)}, '[redacted:')"


def _operands(node: Node) -> list[Node]:
    return syntax.operands(node) if "class" in node else []


def _text_of(read: Read) -> str:
    if read.column in ("labels", "keys"):
        return f"{read.column}[{duck.literal(read.path[0])}]" if read.path else f"{read.column}::VARCHAR"
    if not read.path or "*" in read.path or any(key.startswith(("#", "-")) for key in read.path):
        return read.column
    return f"try(json_extract({read.column}, {duck.literal(syntax.pointer(read.path))}))::VARCHAR"


def _unseen_rows(select: Node, compares_pseudonyms: bool) -> Iterator[str]:
    """For each read of one SELECT, the rows where it is unseen, less those that its WHERE clause surely rules out."""
    sources = [node for node in syntax.walk(select["from_table"], into_queries=False) if "table_name" in node]
    tables = {(node["alias"] or node["table_name"]).lower(): node["table_name"].lower() for node in sources}
    if "evaluations" in tables.values():
        yield from _not_evaluated(select, tables)
    for read in syntax.reads(select, into_queries=False):
        table = _table_of(read, tables)
        scope = Scope(RUN if table == "runs" else STEP, compares_pseudonyms)
        own = syntax.without_table(select, read.table or "")
        if doubts := list(_unseen(replace(read, table=None), own, scope)):
            tests = [_any(doubts), *(["kind IN ('tool', 'handoff')"] if table == "calls" else [])]
            if len(tables) == 1:
                own = syntax.without_table(own, next(iter(tables)))
            parts = (part for part in syntax.conjuncts(own.get("where_clause")) if _stands_alone(part, scope))
            tests += [_holds(part, scope, sure=False) for part in parts]
            step = "NULL::BIGINT" if table == "runs" else "step"
            yield f"SELECT run_id, {step} AS step FROM {scope.source} WHERE {' AND '.join(tests)}"


def _not_evaluated(select: Node, tables: dict[str, str]) -> Iterator[str]:
    """The runs that lack a result from an evaluation that the SELECT names, or from any if it names none."""
    compared = (each for each in syntax.comparisons(select) if each[0].column == "name")
    names = [text for read, text in compared if tables.get(read.table or "", "evaluations") == "evaluations"]
    for name in names or ["*"]:
        results = f"FROM evaluations WHERE name GLOB {duck.literal(name)} AND (score NOTNULL OR label NOTNULL)"
        yield f"SELECT run_id, NULL::BIGINT AS step FROM runs ANTI JOIN ({results}) USING (run_id)"


def _table_of(read: Read, tables: dict[str, str]) -> str:
    """`runs`, `steps` or `calls`. A column that comes through a subquery is taken to be the table's of that name."""
    candidates = [tables[read.table]] if read.table in tables else list(tables.values())
    of_steps = read.column in STEPS.names
    known = [name for name in ("steps", "calls") if name in candidates and of_steps]
    return next(
        iter(known), "runs" if read.column in RUNS.names and ("runs" in candidates or not of_steps) else "calls"
    )


def _stands_alone(condition: Node, scope: Scope) -> bool:
    """Whether a part of a WHERE clause is about this table alone."""
    if any(read.table for read in syntax.reads(condition)):
        return False
    try:
        return type_of(syntax.to_sql(condition), scope.source) == "BOOLEAN"
    except ValueError:
        return False


def _any(tests: list[str]) -> str:
    return f"coalesce({' OR '.join(f'({test})' for test in dict.fromkeys(tests)) or 'false'}, false)"
