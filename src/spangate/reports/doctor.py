"""What `doctor` reports."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from spangate.reports.common import Row, RuleCoverage


class Problem(TypedDict):
    id: str
    count: int
    problem: str
    fix: str
    examples: list[str]
    # For spans that were not read: their shapes, and the settings that would read them.
    shapes: NotRequired[list[dict[str, Any]]]
    settings: NotRequired[str]
    # For a doubt or a warning under a contract.
    release: NotRequired[str]
    level: NotRequired[str]


class ExaminedRelease(TypedDict):
    runs: int
    coverage: dict[str, RuleCoverage]


class DoctorReport(TypedDict):
    schema_version: int
    arrived: dict[str, int]
    sources: list[Row]
    problems: list[Problem]
    releases: NotRequired[dict[str, ExaminedRelease]]
