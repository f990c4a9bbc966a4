"""What `diff` reports."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict


class Counted(TypedDict):
    """One side's runs behind a figure. A mean is over all that it is `of`."""

    runs: int
    of: int


class Difference(TypedDict):
    id: str
    kind: str
    subject: str
    agent: str | None
    # A share of runs if the unit is `rate`, and otherwise a mean.
    baseline: float
    release: float
    unit: Literal["rate", "seconds", "number"]
    # What the figures are of, such as "of the runs that call refund".
    basis: str
    counts: dict[str, Counted]
    effect: float
    p_value: float
    # The release's runs that show the new behaviour.
    example_runs: list[str]
    # Of a prompt, a model or tool definitions: the lines that went, after "- ", and those that came, after "+ ".
    difference: list[str]


class Change(Difference):
    # Its consequences, and the same change seen in other ways.
    folded: list[Difference]


class Compared(TypedDict):
    """One side's runs: those that the filters select, and those that were compared."""

    selected: int
    compared: int


class DiffReport(TypedDict):
    release: str
    baseline: str
    runs: dict[str, Compared]
    # Those whose runs were compared, each apart from the others.
    agents: list[str | None]
    paired_tasks: int
    # What was left out, and what could not be compared.
    notes: list[str]
    changes: list[Change]
    # The ids of each side's runs behind one change, if they were asked for.
    listed: NotRequired[dict[str, list[str]]]


class TopChanges(TypedDict):
    """What a failed gate or an aborted canary adds, if there is a release to compare with."""

    changes: NotRequired[list[Change]]
    changes_against: NotRequired[str]
