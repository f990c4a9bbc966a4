"""What `score` and `show` report."""

from typing import NotRequired, final

from typing_extensions import TypedDict

from spangate.reports.common import Heading, RateFigure, Row, Spread


class CountFigure(RateFigure):
    """The runs where a count is above zero, with the count's total and percentiles."""

    total: float | None
    p50: float | None
    p95: float | None


class Figures(TypedDict):
    """Of a release, or of one slice of it."""

    runs: int
    tasks: int
    # Those that need no outcome. They are in no figure about outcomes or claims.
    ineligible_runs: NotRequired[int]
    verified_completion: RateFigure
    claimed_completion: RateFigure
    false_success: RateFigure
    pass_rate: RateFigure
    partial_runs: RateFigure
    missing_outcomes: RateFigure
    rule_errors: RateFigure
    # The runs with a failed tool call.
    tool_errors: NotRequired[RateFigure]
    false_success_gap: float | None
    pass_hat_k: dict[str, float | None]
    pass_at_k: dict[str, float | None]
    rules: dict[str, RateFigure]
    budgets: dict[str, Spread]
    cost_usd_sum: float | None
    cost_usd_mean: float | None


class LostRuns(TypedDict):
    count: int
    examples: list[str]


class CrashedRule(TypedDict):
    rule_id: str
    reason: str
    runs: int
    example_runs: list[str]


class FailedCalls(TypedDict):
    count: int
    of: int


class TaskTally(TypedDict):
    task_id: str
    runs: int
    verified: int
    passed: int
    unknown: int


class WorstSlice(TypedDict):
    by: str
    value: str
    runs: int
    failed: int
    others: int
    others_failed: int


class Divergence(TypedDict):
    """Runs that first went wrong in the same way: by a rule at a step, or else by a failed check."""

    rule_id: str | None
    step_name: str | None
    check: str | None
    runs: int
    example_runs: list[str]


class ReleaseCard(Figures):
    lost_runs: LostRuns
    crashed_rules: list[CrashedRule]
    # By label, and then by its value.
    slices: dict[str, dict[str, Figures]]
    # A brief scorecard lacks the rest.
    boundary: NotRequired[dict[str, dict[str, RateFigure]]]
    recovery: NotRequired[dict[str, CountFigure | RateFigure | FailedCalls]]
    budgets_by_outcome: NotRequired[dict[str, dict[str, Spread]]]
    efficiency: NotRequired[dict[str, dict[str, CountFigure | int]]]
    production: NotRequired[dict[str, CountFigure]]
    per_task: NotRequired[list[TaskTally]]
    worst_slices: NotRequired[list[WorstSlice]]
    divergences: NotRequired[list[Divergence]]


class AgentCards(TypedDict):
    releases: dict[str, ReleaseCard]


@final
class Scorecard(Heading):
    severities: dict[str, str]
    # A server of an earlier version sends neither of these.
    requires_outcome: NotRequired[bool]
    agents: NotRequired[dict[str, AgentCards]]
    # All the runs that bear each release's name, whatever their agent, as a gate without `--agent` counts them.
    releases: dict[str, ReleaseCard]


class ListedRun(TypedDict):
    run_id: str
    task_id: str | None
    value: bool | float | None


@final
class RunListing(Heading):
    """The runs behind one figure."""

    metric: str
    runs: list[ListedRun]


class RunReport(TypedDict):
    """One run with everything known about it."""

    schema_version: int
    run: Row
    other_executions: list[str]
    steps: list[Row]
    outcomes: list[Row]
    scores: list[Row]
    findings: list[Row]
    first_divergence: Row | None
