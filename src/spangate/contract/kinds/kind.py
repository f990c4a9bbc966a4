"""What every rule kind has in common.

A kind is its keys plus one query. The query reads these tables:

    runs, steps   the runs that the contract applies to, and all their steps
    calls         their tool calls and hand-offs, of any status

and returns `run_id, step, violated, reason` for every offending step, with `violated` NULL where the
evidence cannot tell. The evaluator sees to `when`, and to a run that is itself partial.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import BaseModel

from spangate.contract import mentions, syntax
from spangate.contract.mentions import Mention
from spangate.contract.values import Section
from spangate.core.duck import Parameters

ABSENT = "'absent'"


# In the order in which gates are reported.
Category = Literal["state", "claims", "authorization", "conduct", "recovery", "budgets", "evidence"]


@dataclass(frozen=True)
class StepNames:
    """For each name, the most steps that have it in one thread, and the most that failed. Model calls are left out."""

    counts: Mapping[str | None, int]
    failures: Mapping[str | None, int]

    def count(self, tools: Sequence[str], failed: bool = False) -> int:
        """No thread has more steps that `named(tools)` holds for. A glob is taken to match every name."""
        counts = self.failures if failed else self.counts
        return sum(counts.values()) if any(map(is_glob, tools)) else sum(counts.get(tool, 0) for tool in tools)

    def any_repeated(self, tools: Sequence[str]) -> bool:
        return any(self.counts.get(name, 0) > 1 for name in (self.counts if any(map(is_glob, tools)) else tools))


class Kind(BaseModel):
    category: ClassVar[Category] = "conduct"
    # Whether a violation says that something did not happen, which a span yet to come could undo.
    rests_on_absence: ClassVar[bool] = False
    # Whether a violation needs no second step. Two steps can turn out to be one when the span between arrives.
    shown_by_one_step: ClassVar[bool] = False
    # Whether it judges the run as a whole, so that a `when` about steps asks if any step meets it.
    judges_whole_run: ClassVar[bool] = False

    @property
    def looks_back(self) -> bool:
        return False

    @property
    def looks_ahead(self) -> bool:
        """Whether a later run of the conversation can undo a violation. Such a kind also `looks_back`."""
        return False

    @property
    def about(self) -> list[str] | None:
        """The tools whose calls it examines, or None if it examines every run, whatever that called."""
        return (getattr(self, "tool", None) or ["*"]) if "tool" in type(self).model_fields else None

    @property
    def has_user_sql(self) -> bool:
        return False

    def may_find(self, names: StepNames) -> bool:
        """False only if the query would return nothing for steps with these names, so that it need not be planned."""
        return self.about is None or names.count(self.about) > 0

    def mentioned(self) -> list[Mention]:
        """The tools and fields that it names. By default `tool`, and the arguments in `same`, `key` or `args`."""
        paths = next(filter(None, (getattr(self, key, None) for key in ("same", "key", "args"))), None)
        return [*mentions.tools(self.about, "subject"), *mentions.arguments(self.about, paths)]

    def query(self, values: Parameters) -> str:
        raise NotImplementedError


class Scoped(Kind, Section):
    """A kind that can look back over the run's conversation.

    It reads `self.calls` and `self.steps`, in which a `thread` is a run or a conversation, `place` orders its
    steps, and `ended_place` is the first place after a step's end.
    """

    scope: Literal["run", "conversation"] = "run"

    @property
    def looks_back(self) -> bool:
        return self.scope == "conversation"

    @property
    def calls(self) -> str:
        return f"{self.scope}_calls"

    @property
    def steps(self) -> str:
        return f"{self.scope}_steps"

    def after_gaps(self, rows: str, condition: str, reason: str) -> str:
        """To end a query with: a doubt for each of `rows` that a step missing from an earlier run could make wrong.

        `condition` may read `gap_end`, the latest time of such a step. If it is NULL, there is a doubt.
        """
        if not self.looks_back:
            return ""
        return f"""
            UNION ALL
            SELECT run_id, step, NULL, {reason} FROM {rows} JOIN after_gaps USING (run_id)
            WHERE ({condition}) IS NOT false
        """


def named(tools: Sequence[str], values: Parameters, column: str = "name") -> str:
    """A condition: the column holds one of `tools`, each a name or a glob."""
    exact = [values.bind(tool) for tool in tools if not is_glob(tool)]
    globs = [f"{column} GLOB {values.bind(tool)}" for tool in tools if is_glob(tool)]
    options = [f"{column} IN ({', '.join(exact)})"] if exact else []
    return f"({' OR '.join(options + globs) or 'false'})"


def value_at(path: str, values: Parameters, column: str = "arguments") -> str:
    """The JSON at a key, or else at a dotted path such as `customer.id`, `items.0.sku` or `items.*.sku`."""
    exact = f"json_extract({column}, {values.bind(syntax.pointer([path]))})"
    keys = path.split(".")
    if "*" in keys:
        steps = "".join("[*]" if k == "*" else f"[{k}]" if k.isdigit() else f'."{k}"' for k in keys)
        nested = f"nullif(to_json(json_extract({column}, {values.bind('$' + steps)}))::VARCHAR, '[]')"
    else:
        nested = f"json_extract({column}, {values.bind(syntax.pointer(keys))})"
    return f"nullif(try({exact if len(keys) == 1 else f'coalesce({exact}, {nested})'})::VARCHAR, 'null')"


def key_of(paths: Sequence[str] | None, values: Parameters) -> str:
    """Text that two calls share when their named arguments, or else all of them, are equal.

    NULL when the arguments were not recorded or were cut off, or have a named one in another spelling or at another
    depth. `ABSENT` when the call has none of the named ones.
    """
    if not paths:
        return """CASE WHEN arguments NOT LIKE '"{%' THEN canonical(without_key(arguments)) END"""
    listed = ", ".join(f"coalesce({value_at(path, values)}, 'null')" for path in paths)
    joined = f"nullif(concat_ws(',', {listed}), '{','.join(['null'] * len(paths))}')"
    moved = " OR ".join(
        f"CASE WHEN {value_at(path, values)} IS NULL THEN regexp_matches(arguments, {values.bind(_respelt(path))}) END"
        for path in paths
    )
    key = f"coalesce(canonical_list({joined}), {ABSENT})"
    return f"CASE WHEN is_object(arguments) AND ({moved}) IS NOT true THEN {key} END"


def either(names: Sequence[str]) -> str:
    return " or ".join(names)


def is_glob(tool: str) -> bool:
    return any(wild in tool for wild in "*?[")


def _respelt(key: str) -> str:
    """A pattern for the key in any letter case and with any separators, where it has a value."""
    return '(?i)"' + "[_ -]?".join(letter for letter in key if letter.isalnum()) + r'"\s*:\s*[^n\s]'
