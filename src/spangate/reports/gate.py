"""What `gate` reports."""

from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from spangate.reports.common import Caveats, Heading, RateFigure, ReasonReport, RuleCoverage, Spread
from spangate.reports.diff import TopChanges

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
    # By rule, the shared tasks on which only the release breaks it. An earlier version's report has none.
    newly_broken: NotRequired[dict[str, SomeTasks]]
    verified_completion: dict[str, RateFigure]
    budgets: dict[str, dict[str, Spread]]
    differences: dict[str, dict[str, list[str]]]


class LeftOutRuns(TypedDict):
    why: str
    runs: int


class TrialReport(TypedDict):
    run_id: str
    task_id: str
    trial: int
    ending: str
    detail: str | None
    # Whether the final state and the response were right, or null if unknown.
    state: bool | None
    response: bool | None
    faults: list[str]
    # What a simulated user said, as a task's `turns` are written.
    turns: list[dict[str, str | bool]] | None


class SimulatorSpend(TypedDict):
    model: str
    tokens: int
    cost_usd: float | None


class Evaluation(TypedDict):
    id: str
    set: str
    version: int
    seed: int
    tasks: int
    trials: int
    holdout_uses: int | None
    warnings: list[str]
    resumed: int
    repeated: int
    # For each kind of fault, the `runs` that declare it and those that it `struck`.
    faults: dict[str, dict[str, int]]
    simulator: SimulatorSpend | None
    runs: list[TrialReport]


class GateReport(Heading, Caveats, TopChanges):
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
    evaluation: NotRequired[Evaluation]
