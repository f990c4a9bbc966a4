"""Which runs a list shows, and in what order. Each filter is a condition on the run index, or a search."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import reduce
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError, model_validator

from spangate.contract.metrics import BUDGETS, PASSES_OR_FAILS
from spangate.core import clock
from spangate.core.duck import literal
from spangate.core.messages import listed, suggest
from spangate.errors import MalformedError, SpangateError
from spangate.scoring.sample import NO_VALUE, PERIODS, SLICE_COLUMNS, TOOL, Sample, slice_value
from spangate.scoring.selection import moment, of_release
from spangate.server.web.run_index import LISTED_BY

# Each with its name in the form, and its condition.
OUTCOMES = {
    "passed": ("Passed", "passed"),
    "failed": ("Did not pass", "NOT passed"),
    "unknown": ("Unknown whether it passed", f"passed IS NULL AND {PASSES_OR_FAILS}"),
    "not_passed": ("Did not pass, or unknown", f"passed IS NOT true AND {PASSES_OR_FAILS}"),
    "verified": ("Verified", "verified"),
    "check_failed": ("Failed a state check", "NOT verified"),
    "no_outcome": ("No outcome", "verified IS NULL AND eligible"),
    "not_verified": ("Failed a state check, or no outcome", "verified IS NOT true AND eligible"),
    "ineligible": ("Not eligible for an outcome", "NOT eligible"),
    "false_success": ("False success", "false_success"),
    "false_success_unknown": ("Unknown whether a false success", "false_success IS NULL"),
    "maybe_false_success": ("False success, or unknown", "false_success IS NOT false"),
    "tool_error": ("Had a tool error", "tool_errors > 0"),
    "partial": ("Partial evidence", "evidence = 'partial'"),
    "outdated": ("Changed since it was scored", "outdated"),
    "unscored": ("Not scored", "contract IS NULL"),
}
_CLAIMS = {
    "yes": "claimed",
    "no": "NOT claimed AND eligible",
    "unknown": "claimed IS NULL",
    "not_yes": "claimed IS NOT true AND eligible",
}
_VERDICTS = {"violated": "violated", "unknown": "undecided", "either": "list_concat(violated, undecided)"}
# The filters that do not narrow the other release's runs, under `tasks_of`.
_NOT_SHARED = ("tasks_of", "outcome", "claimed", "rule", "budget")
_REPEATABLE = ("label", "tool")
# Each with its value, and its name in the form when the lowest comes first and when the highest does.
SORTS = {
    "started": ("start_time", "Oldest", "Newest"),
    "steps": ("steps", "Fewest steps", "Most steps"),
    "duration": ("duration_s", "Fastest", "Slowest"),
    "tokens": ("input_tokens + output_tokens", "Fewest tokens", "Most tokens"),
    "cost": ("cost_usd", "Cheapest", "Costliest"),
}


class Filters(BaseModel):
    # A text in the run's content, and tools that it called. `run_search` finds these.
    q: Annotated[str, Field(max_length=200)] | None = None
    tool: Annotated[list[str], Field(max_length=20)] = []
    agent: str | None = None
    release: str | None = None
    contract: str | None = None
    rule: str | None = None
    # The rule's verdict.
    verdict: Literal["violated", "unknown", "either"] = "violated"
    outcome: str | None = None
    claimed: Literal["yes", "no", "unknown", "not_yes"] | None = None
    task: str | None = None
    # Only the tasks that this release also ran.
    tasks_of: str | None = None
    # KEY=VALUE, as `score --by` names slices.
    label: Annotated[list[str], Field(max_length=20)] = []
    # NAME:LOW:HIGH, without HIGH itself. Either end may be empty. Or NAME:unknown.
    budget: str | None = None
    since: str | None = None
    until: str | None = None
    # Only the runs whose last span had come by then, whenever they started.
    received_by: str | None = None
    # One of SORTS. A minus before it puts the highest first.
    sort: str = "-started"
    page: Annotated[int, Field(ge=1, le=10**9)] = 1

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        kept = {name: value for name, value in given.items() if value != ""}
        if "q" in kept:
            kept["q"] = kept["q"].strip() or None
        return kept | {name: [each for each in kept.get(name, ()) if each.strip()] for name in _REPEATABLE}

    @classmethod
    def read(cls, parameters: Iterable[tuple[str, str]]) -> tuple["Filters", dict[str, str]]:
        """The filters that can be used, and what is wrong with each of the other parameters."""
        given: dict[str, list[str]] = {}
        for name, value in parameters:
            if value:
                given.setdefault(name, []).append(value)
        usable: dict[str, object] = {}
        problems: dict[str, str] = {}
        for name, values in given.items():
            own = {name: values if name in _REPEATABLE else values[0]}
            try:
                if name not in cls.model_fields:
                    raise MalformedError(f"cannot filter by {name!r:.80}; {suggest(name, cls.model_fields)}")
                if name not in _REPEATABLE and len(set(values)) > 1:
                    raise MalformedError(f"{name} can have only one value")
                alone = cls.model_validate(own)
                alone.conditions()
                alone.order()
                usable |= own
            except ValidationError as error:
                problems[name] = f"{name}: {error.errors()[0]['msg']}"
            except SpangateError as error:
                problems[name] = str(error)
        return cls.model_validate(usable), problems

    @property
    def tools(self) -> list[str]:
        """A slice by tool names it as a label."""
        labelled = (value for key, _, value in (each.partition("=") for each in self.label) if key == TOOL)
        return list(dict.fromkeys(each.strip() for each in (*self.tool, *labelled)))

    def order(self) -> tuple[str, bool]:
        """What to sort by, and whether the highest comes first."""
        if (name := self.sort.removeprefix("-")) not in SORTS:
            raise MalformedError(f"cannot sort by {name!r:.80}; {suggest(name, SORTS)}")
        return SORTS[name][0], name != self.sort

    def unknown_label(self, everything: Sample) -> str | None:
        """Says so if no run has a label's key, since an empty list would look like an answer."""
        for label in self.label:
            keys = [key for key, _ in _readings(label)]
            is_column = keys[0] in (*SLICE_COLUMNS, *LISTED_BY, *PERIODS, TOOL)
            if not is_column and not any(everything.where(f"{_value(key)} IS NOT NULL") for key in keys):
                labels = everything.counts("map_keys(labels)")
                known = f"the labels are {listed(labels, 20)}" if labels else "no run has a label"
                hint = suggest(keys[0], [*labels, *SLICE_COLUMNS, *LISTED_BY, TOOL])
                return f"cannot filter by {keys[0]!r:.80}, since no run has it: {known}; {hint}"
        return None

    def given(self, **changes: object) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True) | changes

    def conditions(self) -> list[str]:
        """SQL for each filter but `tasks_of` and the searches. Raises if one is malformed."""
        return list(self._tests())

    def applied(self, everything: Sample) -> Sample:
        everything.prepare(conditions := self.conditions())
        rows = reduce(Sample.where, conditions, everything)
        if self.tasks_of is None:
            return rows
        theirs = self.model_copy(update={"release": self.tasks_of, **dict.fromkeys(_NOT_SHARED)})
        return rows.of_tasks(rows.shares_tasks(theirs.applied(everything)))

    def _tests(self) -> Iterator[str]:
        if self.release is not None:
            yield " OR ".join(f"({of_release(name)})" for name in _as_pasted(self.release))
        for column, wanted in (("owner", self.agent), ("contract", self.contract), ("task_id", self.task)):
            if wanted is not None:
                yield _equals(column, wanted)
        if self.rule is not None:
            yield f"{literal(self.rule.strip())} IN {_VERDICTS[self.verdict]}"
        if self.outcome is not None:
            if self.outcome not in OUTCOMES:
                raise MalformedError(f"unknown outcome {self.outcome!r}; {suggest(self.outcome, OUTCOMES)}")
            yield OUTCOMES[self.outcome][1]
        if self.claimed:
            yield _CLAIMS[self.claimed]
        yield from (_label(label) for label in self.label if not label.startswith(f"{TOOL}="))
        if self.budget:
            yield from _budget(self.budget)
        times = {"start_time >=": self.since, "start_time <": self.until, "last_received_at <=": self.received_by}
        for test, time in times.items():
            if time and (at := _time(time)):
                yield f"{test} make_timestamptz({clock.microseconds(at)})"


def _as_pasted(name: str) -> list[str]:
    """A space around a name is nearly always a slip of the mouse, but it may be part of the name."""
    return list(dict.fromkeys([name, name.strip()]))


def _equals(value: str, wanted: str) -> str:
    return f"{value} IN ({', '.join(map(literal, _as_pasted(wanted)))})"


def _label(label: str) -> str:
    tests = (_equals(f"coalesce({_value(key)}, {literal(NO_VALUE)})", value) for key, value in _readings(label))
    return " OR ".join(tests)


def _readings(label: str) -> list[tuple[str, str]]:
    """A key may hold an equals sign, as a value may, so each of the first few is tried as the one between them."""
    words = label.split("=", 8)
    if len(words) == 1 or "\0" in label:
        raise MalformedError(f"write the label as KEY=VALUE, such as tenant=acme, and not {label!r}")
    cuts = (("=".join(words[:cut]), "=".join(words[cut:])) for cut in range(1, len(words)))
    return [(spelling, value) for key, value in cuts for spelling in reversed(_as_pasted(key))]


def _value(key: str) -> str:
    return f"coalesce({key}::VARCHAR, {slice_value(key)})" if key in LISTED_BY else slice_value(key)


def _budget(budget: str) -> list[str]:
    try:
        name, *ends = budget.split(":")
        value = f"({BUDGETS[name].value})::DOUBLE"
        if ends == ["unknown"]:
            return [f"isfinite({value}) IS NOT true"]
        tests = zip((">=", "<"), ends, strict=True)
        return [f"isfinite({value})", *(f"{value} {test} '{float(end)}'::DOUBLE" for test, end in tests if end)]
    except (KeyError, ValueError):
        raise MalformedError(f"write the budget as NAME:LOW:HIGH, with one of {', '.join(BUDGETS)}") from None


def _time(given: str) -> datetime | None:
    time = moment(given.strip().removesuffix(" UTC"))
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))
