"""The tools, fields and labels that a part of a contract names. Each may be misspelt, or renamed in the agent."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from spangate.contract import syntax
from spangate.contract.syntax import Node
from spangate.core import duck

# A subject is what a rule is about: without its calls the rule examines nothing. A supporting tool can only satisfy it.
# A restricted one is forbidden only in some of its calls.
Role = Literal["subject", "forbidden", "restricted", "supporting", "allowed"]

ANY_TOOL = ("*",)
_IDENTITY = ("agent", "environment", "task_id", "task_family", "cohort", "model", "provider")
# A rule may name a user in the hope that they never come, but it needs runs to say who their user is.
_ONLY_PRESENT = ("user_id", "conversation_id", "prompt_version", "policy_version", "index_version")


@dataclass(frozen=True)
class Tool:
    # A name or a glob.
    name: str
    role: Role


@dataclass(frozen=True)
class Field:
    """An argument, or a field of a result, that is read from the calls of some tools."""

    tools: tuple[str, ...]
    column: Literal["arguments", "result"]
    path: str
    # The paths named together with it, itself included, of which each tool that is named outright must have one.
    together: tuple[str, ...] = ()
    # The strings that it is compared with.
    values: tuple[str, ...] = ()
    # Its absence is the good case, as with the `error` of a result.
    optional: bool = False
    # It is compared with something, and not only looked for.
    is_compared: bool = True
    # The arguments of another tool's calls that it is matched with, where they have other names.
    counterparts: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"the {'argument' if self.column == 'arguments' else 'result field'} {self.path}"


@dataclass(frozen=True)
class Label:
    """A label or an identifying column of runs, as SQL, and a value that it is compared with, if any."""

    sql: str
    value: str | None = None


Mention = Tool | Field | Label


def tools(names: Iterable[str] | None, role: Role) -> list[Mention]:
    return [Tool(name, role) for name in names or () if name != "*"]


def arguments(of: Iterable[str] | None, paths: Iterable[str] | None) -> list[Mention]:
    together = tuple(paths or ())
    return [Field(tuple(of or ANY_TOOL), "arguments", path, together) for path in together]


def in_sql(tree: Node, about: Iterable[str] = ANY_TOOL) -> Iterator[Mention]:
    """`about` has the tools whose calls the SQL reads, unless it names some itself."""
    compared, read = list(syntax.comparisons(tree)), syntax.reads(tree)
    tables = {node["table_name"].lower() for node in syntax.walk(tree) if "table_name" in node}
    # An evaluation has a name too.
    names_tools = "evaluations" not in tables or tables & {"calls", "steps"}
    named = tuple(dict.fromkeys(text for each, text in compared if each.column == "name" and names_tools))
    # SQL that looks into a tool's calls expects some. SQL that only looks for the name may hope to find none.
    yield from tools(named, "subject" if any(r.column in ("arguments", "result") for r in read) else "forbidden")
    paths = tuple(".".join(each.path) for each in read if each.column == "arguments" and each.path)
    for each in read:
        values = tuple(text for other, text in compared if other == each and "*" not in text)
        if each.column == "arguments" and each.path:
            yield Field(named or tuple(about), "arguments", ".".join(each.path), () if named else paths, values)
        elif each.column == "result" and each.path:
            yield Field(named or tuple(about), "result", ".".join(each.path), values=values)
        elif each.column in _ONLY_PRESENT:
            yield Label(each.column)
        elif each.column in _IDENTITY or (each.column in ("labels", "keys") and each.path):
            sql = f"{each.column}[{duck.literal(each.path[0])}]" if each.path else each.column
            yield from (Label(sql, value) for value in values or [None])
