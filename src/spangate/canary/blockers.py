"""When a broken blocker may abort a canary: only once no later span can undo the finding."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.canary.canary import Canary
from spangate.evidence.reason import Reason
from spangate.gate.release import cite
from spangate.scoring.context import NO_CONTEXT, Context
from spangate.scoring.evaluator import Evaluator

_RUN_COLUMNS = [
    "run_id",
    "trace_ids",
    "releases",
    "evidence",
    "has_top_span",
    "release_on_span",
    "declared_steps",
    "last_received_at",
]


@dataclass(frozen=True)
class Suspect:
    """A violation, and when it becomes certain if the run gets no more spans."""

    reason: Reason
    trace_ids: list[str]
    certain_at: datetime | None


class BlockerCheck:
    def __init__(self, canary: Canary, context: Context = NO_CONTEXT) -> None:
        self.canary = canary
        self._evaluator = Evaluator(canary.contract, context, canary.contract.blockers)

    @property
    def looks_back(self) -> bool:
        return self._evaluator.looks_back

    def bars(self, tool: str) -> bool:
        """Whether a blocker's list of tools rules this one out. It only says which runs to look at first."""

        def listed(names: list[str]) -> bool:
            return any(fnmatchcase(tool, name) for name in names)

        return any(
            (rule.forbid_tools and listed(rule.forbid_tools.root))
            or (rule.allow_tools and not listed(rule.allow_tools.root))
            for rule in self.canary.contract.blockers
        )

    def suspects(self, runs: pa.Table, steps: pa.Table, listening_since: datetime) -> list[Suspect]:
        """Silence counts from `listening_since` at the earliest: no span could arrive before then."""
        runs = self._evaluator.select(runs, self.canary.selection)
        runs = runs.filter(runs["surely_applies"])
        if runs.num_rows == 0:
            return []
        findings = pl.DataFrame(self._evaluator.check(runs, steps).findings).filter(verdict="violated")
        found = findings.join(pl.DataFrame(runs.select(_RUN_COLUMNS)), on="run_id").sort(
            "last_received_at", "run_id", "step"
        )
        return [
            Suspect(_reason(row), row["trace_ids"], self._certain_at(row, listening_since))
            for row in found.iter_rows(named=True)
            if self._by_this_release(row)
        ]

    def _by_this_release(self, found: dict[str, Any]) -> bool:
        """In a run that several releases took part in, the offending trace must be the canary's."""
        return not found["releases"] or found["releases"].get(found["trace_id"]) == self.canary.declaration.release

    def _certain_at(self, found: dict[str, Any], listening_since: datetime) -> datetime | None:
        """None means now."""
        contract = self.canary.contract
        quiet_from: datetime = max(found["last_received_at"], listening_since)
        # The top span comes last, and can name another release than the resource does.
        identified = found["has_top_span"] or (found["release_on_span"] and contract.applies_to is None)
        if not identified:
            return quiet_from + timedelta(seconds=contract.canary.max_run_time)
        all_arrived = found["evidence"] == "complete" and found["declared_steps"] is not None
        if found["revocable"] and not all_arrived:
            return quiet_from + timedelta(seconds=contract.canary.settle)
        # An earlier run of the conversation can undo it too, and another receiver may still hold that run.
        return found["last_received_at"] if found["revocable"] and self.looks_back else None


def _reason(found: dict[str, Any]) -> Reason:
    return Reason(
        found["rule_id"],
        "abort",
        f"rules.{found['rule_id']}",
        f"The blocker {found['rule_id']} is broken. {cite(found)}",
        value=1,
        limit=0,
        example_runs=[found["run_id"]],
        step=found["step"],
        span_id=found["span_id"],
    )
