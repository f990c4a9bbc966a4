"""Why a gate or a canary decided as it did."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, cast

from spangate.reports.common import ReasonReport

if TYPE_CHECKING:
    from spangate.contract.metrics import Unit


@dataclass(frozen=True)
class Reason:
    id: str
    decision: str
    metric: str
    reason: str
    value: float | None = None
    bound: float | None = None
    limit: float | None = None
    slice: str | None = None
    example_runs: list[str] = field(default_factory=list)
    # Where the first example went wrong.
    step: int | None = None
    span_id: str | None = None
    # For a canary's signal: the evidence against it, as a share of what aborts.
    evidence: float | None = None

    def to_json(self) -> ReasonReport:
        return cast(ReasonReport, asdict(self))


def shown(value: float, unit: "Unit" = "rate") -> str:
    if unit == "points":
        return f"{round(value * 100, 1) + 0:+g} points"
    if unit == "rate":
        return f"{value * 100:.4g}%" if 0 < min(value, 1 - value) < 0.01 else f"{value:.1%}".replace(".0%", "%")
    if unit == "seconds" and 0 < value < 1:
        return f"{value * 1000:.4g} ms"
    return (f"{value:,.1f}".removesuffix(".0") if abs(value) >= 100 else f"{value:.4g}") + (
        " s" if unit == "seconds" else ""
    )
