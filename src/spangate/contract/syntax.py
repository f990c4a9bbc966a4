"""A user's SQL as DuckDB's own syntax tree, and what the tree reads from a run or a step."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from spangate.contract.expressions import enclosed
from spangate.core import duck
from spangate.store.schemas import RUNS, STEPS

Node = dict[str, Any]

_COLUMNS = {*RUNS.names, *STEPS.names}
_WITH_KEYS = ("arguments", "result", "labels", "keys")
_EXTRACTS = re.compile(r"->>?|json_(extract\w*|value|exists)|map_(extract\w*|contains)|element_at|ARRAY_EXTRACT")
_PATH_PART = re.compile(r'"([^"]*)"|([^.\[\]"$]+)')


@dataclass(frozen=True)
class Read:
    """A column, or a key inside it. `c.arguments->>'amount'` has the table `c` and the path ("amount",)."""

    column: str
    table: str | None = None
    path: tuple[str, ...] = ()


@lru_cache(maxsize=512)
def of_query(query: str) -> Node:
    """The tree is shared between callers, so none may change it."""
    node: Node = _statements(query)["statements"][0]["node"]
    return node


def of_expression(expression: str) -> Node:
    node: Node = of_query(f"SELECT {enclosed(expression)}")["select_list"][0]
    return node


def to_sql(expression: Node) -> str:
    document = _statements("SELECT 1")
    document["statements"][0]["node"]["select_list"] = [expression]
    (query,) = duck.scratch().execute("SELECT json_deserialize_sql(?)", [json.dumps(document)]).fetchall()[0]
    return str(query).removeprefix("SELECT ")


def walk(tree: Any, into_queries: bool = True) -> Iterator[Node]:
    """Every node, the outermost first."""
    if isinstance(tree, dict):
        yield tree
    for child in _children(tree):
        if into_queries or not _is_query(child):
            yield from walk(child, into_queries)


def operator(node: Node) -> str:
    """A function's name in lower case, or else the kind of node, such as COMPARE_EQUAL."""
    return str(node.get("function_name") or "").lower() or str(node.get("type"))


def operands(node: Node) -> list[Node]:
    if node.get("class") == "FUNCTION":
        return [argument["expression"] for argument in node["arguments"]]
    return node.get("children") or [node[key] for key in ("left", "right", "lhs", "expr", "child") if node.get(key)]


def conjuncts(condition: Node | None) -> list[Node]:
    if condition and operator(condition) == "CONJUNCTION_AND":
        return [part for child in operands(condition) for part in conjuncts(child)]
    return [condition] if condition else []


def texts(tree: Any) -> list[str]:
    """The string constants."""
    literals = (node["literal"] for node in walk(tree) if node.get("class") == "CONSTANT")
    return [literal["text"] for literal in literals if literal["kind"] == "STRING"]


def reads(tree: Any, into_queries: bool = True) -> list[Read]:
    if isinstance(tree, dict) and (read := as_read(tree)):
        return [read]
    children = (child for child in _children(tree) if into_queries or not _is_query(child))
    return list(dict.fromkeys(read for child in children for read in reads(child, into_queries)))


def as_read(node: Node) -> Read | None:
    """What the node reads, if it is only a column with constant keys and casts applied to it."""
    kind = node.get("class")
    if kind == "COLUMN_REF":
        first, *rest = names = node["column_names"]
        qualified = bool(rest) and rest[0].lower() in _COLUMNS and first.lower() not in _WITH_KEYS
        column, *path = rest if qualified else names
        known = column.lower() in _COLUMNS
        return Read(column.lower(), first.lower() if qualified else None, tuple(path)) if known else None
    if kind == "CAST":
        return as_read(node["child"])
    if kind == "LAMBDA" or (kind and _EXTRACTS.fullmatch(operator(node))):
        whole, *keys = operands(node)
        read = as_read(whole)
        if read and read.column in _WITH_KEYS and [key["class"] for key in keys] == ["CONSTANT"]:
            return replace(read, path=(*read.path, *_keys(keys[0]["literal"].get("text", ""))))
    return None


def comparisons(tree: Any) -> Iterator[tuple[Read, str]]:
    """Each read that is tested for being a string constant. A LIKE pattern is given as a glob."""
    for node in walk(tree):
        name = operator(node)
        if name not in ("COMPARE_EQUAL", "COMPARE_IN", "contains", "~~", "~~~"):
            continue
        parts = operands(node)
        if name == "contains" and operator(parts[0]) != "list_value":
            continue
        found = [read for part in parts if (read := as_read(part))]
        constants = [part for part in parts if part["class"] == "CONSTANT" or operator(part) == "list_value"]
        if len(found) == 1:
            yield from ((found[0], text.replace("%", "*") if name == "~~" else text) for text in texts(constants))


def without_table(tree: Any, table: str) -> Any:
    """A copy in which columns are no longer qualified by that table."""
    if isinstance(tree, list):
        return [without_table(item, table) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if tree.get("class") == "COLUMN_REF" and (read := as_read(tree)) and read.table == table:
        return tree | {"column_names": tree["column_names"][1:]}
    return {key: without_table(value, table) for key, value in tree.items()}


def pointer(keys: Sequence[str]) -> str:
    """A path of keys as a JSON pointer."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)


def _statements(query: str) -> Node:
    document: Node = json.loads(duck.scratch().execute("SELECT json_serialize_sql(?)", [query]).fetchall()[0][0])
    return document


def _children(tree: Any) -> list[Any]:
    values = tree.values() if isinstance(tree, dict) else tree
    return [value for value in values if isinstance(value, dict | list)]


def _is_query(tree: Any) -> bool:
    return isinstance(tree, dict) and str(tree.get("type")).endswith("_NODE")


def _keys(path: str) -> list[str]:
    """A key, a JSON path such as `$.items[0].sku`, or a JSON pointer."""
    if path.startswith("$"):
        return [quoted or plain for quoted, plain in _PATH_PART.findall(path)]
    return path[1:].split("/") if path.startswith("/") else [path]
