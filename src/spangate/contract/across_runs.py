"""Whether a user's query may compare one run with another, so that its answer depends on which runs it is given.

It errs towards yes: whatever combines rows counts, unless it visibly keeps to one `run_id`.
"""

from collections.abc import Iterable

from spangate.contract import syntax
from spangate.contract.syntax import Node


def may_compare_runs(query: str) -> bool:
    return any(map(_combines_runs, syntax.walk(syntax.of_query(query))))


def _combines_runs(node: Node) -> bool:
    if node.get("class") == "WINDOW":
        return not _has_run_id(node["partitions"])
    if node.get("class") == "SUBQUERY":
        inner = node["subquery"]["node"]
        is_tied = _has_run_id(filter(None, [node.get("child")])) or _ties(inner) >= _sources(inner.get("from_table"))
        return bool(_sources(inner)) and not is_tied
    if node.get("type") == "SELECT_NODE":
        groups = [_selected(node, each) for each in node["group_expressions"]]
        return bool(groups and not _has_run_id(groups)) or _sources(node["from_table"]) > 1 + _ties(node)
    if targets := node.get("distinct_on_targets"):
        return not _has_run_id(targets)
    return node.get("type") == "LIMIT_MODIFIER"


def _has_run_id(expressions: Iterable[Node]) -> bool:
    return any(each.get("column_names", [""])[-1].lower() == "run_id" for each in expressions)


def _selected(select: Node, expression: Node) -> Node:
    """What `GROUP BY 1` stands for."""
    by_place = {str(place): each for place, each in enumerate(select["select_list"], 1)}
    found: Node = by_place.get(expression.get("literal", {}).get("text"), expression)
    return found


def _sources(table: Node | None) -> int:
    """How many of the things that a FROM clause joins read a table."""
    if table and table["type"] == "JOIN":
        return _sources(table["left"]) + _sources(table["right"])
    return any("table_name" in node for node in syntax.walk(table or {}))


def _ties(select: Node) -> int:
    """How many times a SELECT demands that two run ids are equal."""
    joins = [node for node in syntax.walk(select.get("from_table", {}), False) if node.get("type") == "JOIN"]
    conditions = [select.get("where_clause"), *(join["condition"] for join in joins)]
    tests = (test for each in conditions for test in syntax.conjuncts(each) if test["type"] == "COMPARE_EQUAL")
    equal = sum(_has_run_id([test["left"]]) and _has_run_id([test["right"]]) for test in tests)
    return equal + sum("run_id" in map(str.lower, join["using_columns"]) for join in joins)
