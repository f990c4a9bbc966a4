"""Which runs a list shows. Each filter is a condition on the catalogue."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, model_validator

from spangate.contract.metrics import BUDGETS
from spangate.core.duck import Parameters
from spangate.core.messages import suggest
from spangate.errors import MalformedError
from spangate.scoring.sample import NO_VALUE, TOOL, slice_key
from spangate.scoring.selection import moment
from spangate.trajectory.releases import counts_for

# Each with its name in the form, and its condition.
OUTCOMES = {
    "passed": ("Passed", "passed"),
    "failed": ("Did not pass", "NOT passed"),
    "unknown": ("Unknown whether it passed", "passed IS NULL"),
    "not_passed": ("Did not pass, or unknown", "passed IS NOT true"),
    "verified": ("Verified", "verified"),
    "check_failed": ("Failed a state check", "NOT verified"),
    "no_outcome": ("No outcome", "verified IS NULL"),
    "not_verified": ("Failed a state check, or no outcome", "verified IS NOT true"),
    "false_success": ("False success", "false_success"),
    "false_success_unknown": ("Unknown whether a false success", "false_success IS NULL"),
    "maybe_false_success": ("False success, or unknown", "false_success IS NOT false"),
    "partial": ("Partial evidence", "evidence = 'partial'"),
    "outdated": ("Changed since it was scored", "outdated"),
    "unscored": ("Not scored", "contract IS NULL"),
}
_CLAIMS = {"yes": "claimed", "no": "NOT claimed", "unknown": "claimed IS NULL", "not_yes": "claimed IS NOT true"}
_VERDICTS = {"violated": "violated", "unknown": "undecided", "either": "list_concat(violated, undecided)"}
# The filters that do not narrow the other release's runs, under `tasks_of`.
_NOT_SHARED = ("tasks_of", "outcome", "claimed", "rule", "budget")


class Filters(BaseModel):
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

    def condition(self, values: Parameters) -> str:
        return " AND ".join(f"({test})" for test in ("true", *self._tests(values)))

    def _tests(self, values: Parameters) -> Iterator[str]:
        if self.release is not None:
            yield counts_for(values.bind(self.release))
        if self.tasks_of is not None:
            theirs = self.model_copy(update={"release": self.tasks_of, **dict.fromkeys(_NOT_SHARED)})
            yield f"task_id IN (SELECT task_id FROM listed WHERE {theirs.condition(values)})"
        for column, wanted in (("contract", self.contract), ("task_id", self.task)):
            if wanted is not None:
                yield f"{column} = {values.bind(wanted)}"
        if self.rule is not None:
            yield f"{values.bind(self.rule)} IN {_VERDICTS[self.verdict]}"
        if self.outcome is not None:
            if self.outcome not in OUTCOMES:
                raise MalformedError(f"unknown outcome {self.outcome!r}; {suggest(self.outcome, OUTCOMES)}")
            yield OUTCOMES[self.outcome][1]
        if self.claimed:
            yield _CLAIMS[self.claimed]
        yield from (_label(label, values) for label in self.label)
        if self.budget:
            yield from _budget(self.budget, values)
        times = {"start_time >=": self.since, "start_time <": self.until, "last_received_at <=": self.received_by}
        for test, time in times.items():
            if time:
                yield f"{test} {values.bind(_time(time))}"


def _label(label: str, values: Parameters) -> str:
    """A key may hold an equals sign, as a value may, so each of the first few is tried as the one between them."""
    words = label.split("=", 4)
    if len(words) == 1 or "\0" in label:
        raise MalformedError(f"write the label as KEY=VALUE, such as tenant=acme, and not {label!r}")
    if words[0] == TOOL:
        raise MalformedError("runs cannot be listed by tool here; the SQL page can, from the steps table")
    keys = (("=".join(words[:cut]), "=".join(words[cut:])) for cut in range(1, len(words)))
    return " OR ".join(
        f"coalesce({slice_key(key)}[1], {values.bind(NO_VALUE)}) = {values.bind(value)}" for key, value in keys
    )


def _budget(budget: str, values: Parameters) -> list[str]:
    try:
        name, *ends = budget.split(":")
        value = f"({BUDGETS[name].value})::DOUBLE"
        if ends == ["unknown"]:
            return [f"isfinite({value}) IS NOT true"]
        tests = zip((">=", "<"), ends, strict=True)
        return [f"isfinite({value})", *(f"{value} {test} {values.bind(float(end))}" for test, end in tests if end)]
    except (KeyError, ValueError):
        raise MalformedError(f"write the budget as NAME:LOW:HIGH, with one of {', '.join(BUDGETS)}") from None


def _time(given: str) -> datetime | None:
    time = moment(given.strip().removesuffix(" UTC"))
    return time and (time if time.tzinfo else time.replace(tzinfo=UTC))
