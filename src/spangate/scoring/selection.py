"""Which runs to score."""

from pydantic import Field

from spangate.contract.expressions import RunCondition, enclosed
from spangate.contract.values import Section
from spangate.contract.values import moment as moment
from spangate.core.duck import Parameters, literal
from spangate.store.outcomes import Moment
from spangate.trajectory.releases import counts_for, first_among

# When a run counts as having started. One with no time, or whose clock cannot be trusted, counts by its arrival.
STARTED = "coalesce(CASE WHEN clock_problem IS NULL THEN start_time END, last_received_at)"


class Selection(Section):
    releases: list[str] = Field(default_factory=list)
    agent: str | None = None
    environment: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    # A run that arrived from then on is in the period, however early its clock says that it started.
    arrived_since: Moment | None = None
    where: RunCondition | None = None
    # The caller chose the contract for these runs, so its applies_to leaves none out.
    all_apply: bool = False

    def release(self, values: Parameters) -> str:
        """A run whose traces name several releases counts for whichever of them is selected."""
        if not self.releases:
            return "release"
        return first_among(values.bind(self.releases))

    def filters(self, values: Parameters) -> dict[str, str]:
        """The condition of each filter that is set, by the option that sets it."""
        tests = {}
        for column, wanted in (("agent", self.agent), ("environment", self.environment)):
            if wanted is not None:
                tests[f"--{column}"] = f"{column} = {values.bind(wanted)}"
        if self.since is not None:
            arrived = f" OR last_received_at >= {values.bind(self.arrived_since)}" if self.arrived_since else ""
            tests["--since"] = f"({STARTED} >= {values.bind(self.since)}{arrived})"
        if self.until is not None:
            tests["--until"] = f"{STARTED} < {values.bind(self.until)}"
        return tests | ({"--where": enclosed(self.where)} if self.where else {})

    def condition(self, values: Parameters) -> str:
        released = f"{self.release(values)} IS NOT NULL" if self.releases else "true"
        return " AND ".join([released, *self.filters(values).values()])


EVERYTHING = Selection()


def of_release(release: str) -> str:
    """SQL for whether a scored run counts for a release. One whose traces name several counts for each of them."""
    return counts_for(literal(release))
