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

    def condition(self, values: Parameters) -> str:
        tests = [f"release IN ({', '.join(map(values.bind, self.releases))})"] if self.releases else []
        for test, value in (
            ("environment =", self.environment),
            ("start_time >=", self.since),
            ("start_time <", self.until),
        ):
            if value is not None:
                tests.append(f"{test} {values.bind(value)}")
        return " AND ".join(tests) or "true"


EVERYTHING = Selection()
