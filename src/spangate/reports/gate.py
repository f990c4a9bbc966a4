"""What `gate` reports."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from spangate.reports.common import Caveats, Heading, RateFigure, ReasonReport, RuleCoverage, Spread

Verdict = Literal["pass", "fail", "inconclusive"]


class SomeTasks(TypedDict):
    count: int
    tasks: list[str]


class Comparison(TypedDict):
    """A release against its baseline. The inner keys are `release` and `baseline`."""

    shared_tasks: int
    only_in_release: SomeTasks
    only_in_baseline: SomeTasks
    gained: SomeTasks
    regressed: SomeTasks
    verified_completion: dict[str, RateFigure]
    budgets: dict[str, dict[str, Spread]]
    differences: dict[str, dict[str, list[str]]]


class LeftOutRuns(TypedDict):
    why: str
    runs: int


class GateReport(Heading, Caveats):
    release: str
    baseline: str | None
    runs: int
    decision: Verdict
    gates: list[ReasonReport]
    coverage: dict[str, RuleCoverage]
    left_out: list[LeftOutRuns]
    subset: bool
    comparison: Comparison | None
    # What the release page draws, if it was asked for.
    overview: NotRequired[dict[str, Any]]
    # What `eval run` adds about its trials.
    evaluation: NotRequired[dict[str, Any]]
