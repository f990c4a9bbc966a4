"""What `discover` reports."""

from typing import Any, Literal

from typing_extensions import TypedDict

Kind = Literal[
    "failure_condition", "error", "loop", "blind_retry", "answer_after_failure", "duplicate_effect", "cost_outlier"
]
Trend = Literal["new", "rising", "steady", "falling", "gone", "unclear"]


class Period(TypedDict):
    """`runs` of the agent's `of` runs that started from `since` on had the pattern."""

    since: str
    runs: int
    of: int


class Separation(TypedDict):
    """Runs that the search did not see: those that meet a condition, the others, and the failures among each."""

    runs: int
    failed: int
    other_runs: int
    other_failed: int


class Pattern(TypedDict):
    id: str
    kind: Kind
    agent: str | None
    subject: str
    # Of the agent's runs.
    runs: int
    of: int
    first_seen: str
    last_seen: str
    trend: Trend
    timeline: list[Period]
    # The newest first, and for each the step that shows the pattern, if one does.
    example_runs: list[str]
    example_steps: list[int | None]
    # An entry for a contract's `rules`, and how many of the examined runs it finds violated.
    rule: dict[str, Any] | None
    rule_runs: int | None
    example_rule_runs: list[str]
    # Only for a `failure_condition`.
    unseen: Separation | None


class Search(TypedDict):
    """The search for conditions in one agent's runs with an outcome."""

    agent: str | None
    runs: int
    failed: int
    # The conditions that half the tasks suggested, and how many of those the other half confirmed.
    proposed: int
    confirmed: int
    # For the runs that meet any proposed condition, confirmed or not.
    unseen: Separation


class Discovery(TypedDict):
    schema_version: int
    runs: int
    # More than `runs` if only the latest were examined.
    selected_runs: int
    patterns: list[Pattern]
    # Patterns that rank below those listed.
    more_patterns: int
    searches: list[Search]
