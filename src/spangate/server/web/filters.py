"""Which runs a list shows. Each filter is a condition on the run index."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import reduce
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from spangate.contract.metrics import BUDGETS, PASSES_OR_FAILS
from spangate.core import clock
from spangate.core.duck import literal
from spangate.core.messages import suggest
from spangate.errors import MalformedError
from spangate.scoring.sample import NO_VALUE, TOOL, Sample, slice_value
from spangate.scoring.selection import moment, of_release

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


class Filters(BaseModel):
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
    page: Annotated[int, Field(ge=1, le=10**9)] = 1

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too."""
        kept = {name: value for name, value in given.items() if value != ""}
        return kept | {"label": [label for label in kept.get("label", ()) if label]}

    def given(self, **changes: object) -> dict[str, object]:
        return self.model_dump(exclude_defaults=True) | changes

    def conditions(self) -> list[str]:
        """SQL for each filter but `tasks_of`. Raises if one is malformed."""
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
            yield of_release(self.release)
        for column, wanted in (("owner", self.agent), ("contract", self.contract), ("task_id", self.task)):
            if wanted is not None:
                yield f"{column} = {literal(wanted)}"
        if self.rule is not None:
            yield f"{literal(self.rule)} IN {_VERDICTS[self.verdict]}"
        if self.outcome is not None:
            if self.outcome not in OUTCOMES:
                raise MalformedError(f"unknown outcome {self.outcome!r}; {suggest(self.outcome, OUTCOMES)}")
            yield OUTCOMES[self.outcome][1]
        if self.claimed:
            yield _CLAIMS[self.claimed]
        yield from map(_label, self.label)
        if self.budget:
            yield from _budget(self.budget)
        times = {"start_time >=": self.since, "start_time <": self.until, "last_received_at <=": self.received_by}
        for test, time in times.items():
            if time and (at := _time(time)):
                yield f"{test} make_timestamptz({clock.microseconds(at)})"


def _label(label: str) -> str:
    """A key may hold an equals sign, as a value may, so each of the first few is tried as the one between them."""
    words = label.split("=", 4)
    if len(words) == 1 or "\0" in label:
        raise MalformedError(f"write the label as KEY=VALUE, such as tenant=acme, and not {label!r}")
    if words[0] == TOOL:
        raise MalformedError("runs cannot be listed by tool here; the SQL page can, from the steps table")
    keys = (("=".join(words[:cut]), "=".join(words[cut:])) for cut in range(1, len(words)))
    return " OR ".join(f"coalesce({slice_value(key)}, {literal(NO_VALUE)}) = {literal(value)}" for key, value in keys)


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
