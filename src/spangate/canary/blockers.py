"""Find the blockers that a canary's runs break, and when each violation may abort it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.canary import finality
from spangate.canary.canary import Canary
from spangate.core import duck
from spangate.evidence.reason import Reason
from spangate.gate.release import cite
from spangate.scoring.context import NO_CONTEXT, Context
from spangate.scoring.evaluator import Evaluator
from spangate.trajectory import releases


@dataclass(frozen=True)
class Suspect:
    """A violation, and when it becomes final if the run gets no more spans. None means now."""

    reason: Reason
    trace_ids: Sequence[str]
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
        return [
            Suspect(_reason(row), row["trace_ids"], self._certain_at(row, listening_since))
            for row in self._violations(runs, self._evaluator.check(runs, steps).findings)
            if releases.of_trace(row, row["trace_id"]) == self.canary.declaration.release
        ]

    def _violations(self, runs: pa.Table, findings: pa.Table) -> list[dict[str, Any]]:
        contract, db = self.canary.contract, duck.scratch()
        db.register("runs", runs)
        db.register("findings", findings)
        known = ", ".join(f"{sql} AS {name}" for name, sql in finality.columns(contract).items())
        query = f"""
            SELECT findings.* EXCLUDE (revocable), trace_ids, release, releases, last_received_at, {known},
                findings.revocable AS may_be_undone
            FROM findings JOIN runs USING (run_id)
            WHERE verdict = 'violated'
            ORDER BY last_received_at, run_id, step, rule_id
        """
        return pl.DataFrame(duck.fetch(db, query)).with_columns(wait=finality.wait(contract.canary)).to_dicts()

    def _certain_at(self, found: dict[str, Any], listening_since: datetime) -> datetime | None:
        last_span: datetime = found["last_received_at"]
        if not found["identified"] or found["revocable"]:
            return max(last_span, listening_since) + timedelta(microseconds=found["wait"])
        # An earlier run of the conversation can undo it too, and another receiver may still hold that run.
        return last_span if self.looks_back and found["may_be_undone"] else None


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
