"""How the answer of a user's query depends on which runs it is given."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from spangate.contract import syntax
from spangate.contract.syntax import Node
from spangate.core import duck

_TALLIES = ("count", "count_star", "countif", "count_if", "sum", "row_number")


@lru_cache(maxsize=512)
def may_compare_runs(query: str) -> bool:
    """It errs towards yes: whatever combines rows counts, unless it visibly keeps to one `run_id`."""
    nodes = list(syntax.walk(syntax.of_query(query)))
    subqueries = (node["subquery"]["node"] for node in nodes if node.get("class") == "SUBQUERY")
    tied = (inner for inner in subqueries if _ties(inner) >= _sources(inner.get("from_table")) > 0)
    of_one_run = {id(node) for inner in tied for node in (inner, *inner["modifiers"])}
    return any(_combines_runs(node) for node in nodes if id(node) not in of_one_run)


@lru_cache(maxsize=512)
def only_grows(query: str) -> bool:
    """Whether a query that finds something still does when it is given more runs. It errs towards no."""
    tree = syntax.of_query(query)
    selects = [node for node in syntax.walk(tree) if node.get("type") == "SELECT_NODE"]
    tests = (test for each in selects for part in ("where_clause", "having", "qualify") for test in _tests(each, part))
    harmless = {id(node) for test in tests for node in _only_met_by_more(test)}
    # These only say which run to blame, and why.
    shown = [each for each in tree.get("select_list", []) if each.get("alias", "").lower() != "violated"]
    harmless |= {id(node) for node in syntax.walk(shown) if _is_aggregate(node)}
    return not any(_may_shrink(node) for node in syntax.walk(tree) if id(node) not in harmless)


def _tests(select: Node, part: str) -> list[Node]:
    return syntax.conjuncts(select.get(part))


def _only_met_by_more(test: Node) -> Iterator[Node]:
    """The parts of `EXISTS (...)`, `IN (...)` or `count(*) > 2` that read many rows."""
    if test.get("subquery_type") in ("EXISTS", "ANY"):
        yield test
    elif test["type"].startswith("COMPARE_GREATERTHAN") and test["right"]["class"] == "CONSTANT":
        tally = test["left"]
        if tally["class"] == "SUBQUERY" and (selected := tally["subquery"]["node"].get("select_list")):
            tally = selected[0]
        if syntax.operator(tally) in _TALLIES:
            yield from (test["left"], tally)


def _may_shrink(node: Node) -> bool:
    return bool(
        node.get("class") in ("SUBQUERY", "WINDOW")
        or _is_aggregate(node)
        or node.get("join_type", "INNER") not in ("INNER", "SEMI")
        or node.get("ref_type") in ("ASOF", "POSITIONAL")
        or node.get("setop_type") == "EXCEPT"
        or node.get("type") == "LIMIT_MODIFIER"
        or node.get("distinct_on_targets")
    )


def _is_aggregate(node: Node) -> bool:
    return node.get("class") == "FUNCTION" and syntax.operator(node) in _aggregates()


@cache
def _aggregates() -> frozenset[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE function_type = 'aggregate'"
    return frozenset(name for (name,) in duck.scratch().execute(query).fetchall())


def _combines_runs(node: Node) -> bool:
    if node.get("class") == "WINDOW":
        return not _has_run_id(node["partitions"])
    if node.get("class") == "SUBQUERY":
        inner = node["subquery"]["node"]
        is_tied = _has_run_id(filter(None, [node.get("child")])) or _ties(inner) >= _sources(inner.get("from_table"))
        return bool(_sources(inner)) and not is_tied
    if node.get("type") == "SELECT_NODE":
        groups = [_selected(node, each) for each in node["group_expressions"]]
        groups = node["select_list"] if node["aggregate_handling"] == "FORCE_AGGREGATES" else groups
        sources, computed = _sources(node["from_table"]), syntax.walk([node["select_list"], node.get("having")], False)
        is_grouped = bool(groups) or (sources > 0 and any(map(_is_aggregate, computed)))
        return (is_grouped and not _has_run_id(groups)) or sources > 1 + _ties(node)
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
