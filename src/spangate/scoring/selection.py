"""Which runs to score."""

from dataclasses import dataclass
from datetime import datetime

from spangate.duck import Parameters


@dataclass(frozen=True)
class Selection:
    releases: tuple[str, ...] = ()
    environment: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    def release(self, values: Parameters) -> str:
        """A run whose traces name several releases counts for whichever of them is selected."""
        if not self.releases:
            return "release"
        wanted = values.bind(list(self.releases))
        among_several = f"list_min(list_intersect(map_values(releases), {wanted}))"
        return f"CASE WHEN release IN {wanted} THEN release ELSE {among_several} END"

    def condition(self, values: Parameters) -> str:
        tests = [f"{self.release(values)} IS NOT NULL"] if self.releases else []
        for test, value in (
            ("environment =", self.environment),
            ("start_time >=", self.since),
            ("start_time <", self.until),
        ):
            if value is not None:
                tests.append(f"{test} {values.bind(value)}")
        return " AND ".join(tests) or "true"


EVERYTHING = Selection()
