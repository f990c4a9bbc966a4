"""The parts that several reports share."""

from typing import Any

# Pydantic reads only this TypedDict before Python 3.12.
from typing_extensions import TypedDict

# A row of one of the store's views, by column name.
Row = dict[str, Any]


class Heading(TypedDict):
    schema_version: int
    contract: str
    contract_version: str | None
    contract_hash: str


class RateFigure(TypedDict):
    """`count` of `of` runs, with one-sided 95% bounds."""

    count: int
    of: int
    unknown: int
    rate: float | None
    lower: float | None
    upper: float | None


class Spread(TypedDict):
    p50: float | None
    p95: float | None
    of: int
    unknown: int


class ReasonReport(TypedDict):
    """Why one gate or signal decided as it did."""

    id: str
    decision: str
    metric: str
    reason: str
    value: float | None
    bound: float | None
    limit: float | None
    slice: str | None
    example_runs: list[str]
    step: int | None
    span_id: str | None
    evidence: float | None


class Caveat(TypedDict):
    id: str
    message: str


class AcceptedCaveat(Caveat):
    because: str


class Caveats(TypedDict):
    warnings: list[Caveat]
    accepted: list[AcceptedCaveat]


class RuleCoverage(TypedDict):
    """The runs and calls that a rule examined, and the runs that broke it or could not be checked."""

    runs: int
    calls: int
    violated: int
    unknown: int
