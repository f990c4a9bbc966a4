"""What `plan` reports."""

from typing_extensions import TypedDict

from spangate.reports.common import Heading


class PlannedGate(TypedDict):
    id: str
    metric: str
    limit: str
    slices: int
    flawless_tasks_needed: int | None
    tasks_needed: int | None
    at_tasks: int | None
    # Of each verdict, at `at_tasks`.
    chances: dict[str, float] | None
    notes: list[str]


class GatePlan(Heading):
    true_rate: float
    power: float
    gates: list[PlannedGate]
