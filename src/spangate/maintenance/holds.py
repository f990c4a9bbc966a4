"""The runs that canaries and their standing monitors still need."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spangate.canary import monitoring
from spangate.canary.canary import Canary
from spangate.canary.supervisor import tracked
from spangate.core import clock, duck
from spangate.store import lookup
from spangate.store.store import Store
from spangate.trajectory.releases import first_among

COLUMNS = ["run_id", "conversation_id", "release", "releases", "has_top_span", "start_time", "last_received_at"]


@dataclass(frozen=True)
class Hold:
    canary: Canary
    # The earliest start of a run that it needs, in microseconds.
    since: int

    @property
    def looks_back(self) -> bool:
        return any(rule.kind.looks_back for rule in self.canary.contract.rules)


def of_canaries(canaries: list[Canary], now: int) -> list[Hold]:
    def since(canary: Canary) -> int:
        declared = clock.microseconds(canary.since)
        return declared if canary.is_watched else max(declared, monitoring.window_start(canary.contract, now))

    return [Hold(canary, since(canary)) for canary in tracked(canaries)]


def held(store: Store, runs: pa.Table, holds: list[Hold]) -> np.ndarray:
    """For each run, whether a canary counts it, or looks back at it from a run that it counts."""
    needed = lookup.among(runs, "run_id", _counted(runs, holds)["run_id"])
    if looking_back := [hold for hold in holds if hold.looks_back]:
        mates = store.lookup("runs", "conversation_id").rows(runs["conversation_id"], COLUMNS)
        needed |= lookup.among(runs, "conversation_id", _counted(mates, looking_back)["conversation_id"])
    return needed


def _counted(runs: pa.Table, holds: list[Hold]) -> pa.Table:
    values, tests = duck.Parameters(), ["false"]
    for hold in holds:
        declared = hold.canary.declaration
        releases = list(filter(None, [hold.canary.only_release, declared.baseline]))
        is_ours = f"{first_among(values.bind(releases))} IS NOT NULL" if releases else "true"
        # Without its top span, a run may yet turn out to be any release's.
        tests.append(f"""
            ({is_ours} OR NOT has_top_span)
            AND epoch_us(greatest(start_time, last_received_at)) >= {values.bind(hold.since)}
        """)
    db = duck.scratch()
    db.register("runs", runs.select(COLUMNS))
    return duck.fetch(db, f"SELECT run_id, conversation_id FROM runs WHERE {' OR '.join(tests)}", values)
