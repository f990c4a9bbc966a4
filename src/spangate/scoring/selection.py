"""Which runs to score."""

from pydantic import Field

from spangate.contract.expressions import RunCondition, enclosed
from spangate.contract.values import Section
from spangate.duck import Parameters
from spangate.store.outcomes import Moment


class Selection(Section):
    releases: list[str] = Field(default_factory=list)
    environment: str | None = None
    since: Moment | None = None
    until: Moment | None = None
    where: RunCondition | None = None
    # The caller chose the contract for these runs, so its applies_to leaves none out.
    all_apply: bool = False

    def release(self, values: Parameters) -> str:
        """A run whose traces name several releases counts for whichever of them is selected."""
        if not self.releases:
            return "release"
        wanted = values.bind(self.releases)
        among_several = f"list_min(list_intersect(map_values(releases), {wanted}))"
        return f"CASE WHEN release IN {wanted} THEN release ELSE {among_several} END"

    def condition(self, values: Parameters) -> str:
        """A run without a time is in every period."""
        tests = [f"{self.release(values)} IS NOT NULL"] if self.releases else []
        if self.environment is not None:
            tests.append(f"environment = {values.bind(self.environment)}")
        for test, moment in ((">=", self.since), ("<", self.until)):
            if moment is not None:
                tests.append(f"coalesce(start_time, last_received_at) {test} {values.bind(moment)}")
        return " AND ".join([*tests, enclosed(self.where or "true")])


EVERYTHING = Selection()
