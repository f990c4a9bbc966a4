"""Find the blockers that a canary's runs break, and when each violation may abort it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.canary import finality
from spangate.canary.canary import Canary
from spangate.contract.model import Contract
from spangate.core import clock, duck
from spangate.evidence.reason import Reason
from spangate.gate.release import cite
from spangate.scoring.context import NO_CONTEXT, Context
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.selection import Selection
from spangate.trajectory import releases


@dataclass(frozen=True)
class Suspect:
    """A violation, and when it becomes final if the run gets no more spans. None means now."""

    canary: str
    reason: Reason
    trace_ids: Sequence[str]
    certain_at: datetime | None
    # Whether it rests on other runs of the conversation, which are read from the tables.
    looks_back: bool
    # Whether a later run of the conversation can undo it. Sound releases have many of those at any time.
    is_obligation: bool = False


class BlockerCheck:
    """Evaluates a contract's blockers once for all its canaries."""

    def __init__(self, contract: Contract, context: Context = NO_CONTEXT) -> None:
        self._contract = contract
        self._evaluator = Evaluator(contract, context, contract.blockers)
        self._looking_back = {rule.id for rule in contract.blockers if rule.kind.looks_back}

    def suspects(
        self,
        canaries: Sequence[Canary],
        runs: pa.Table,
        steps: pa.Table,
        listening_since: datetime,
        retries_until: Callable[[Canary], int],
    ) -> Iterator[Suspect]:
        """Silence counts from `listening_since` at the earliest: no span could arrive before then.

        What another span could undo is not certain before `retries_until` either.
        """
        named = releases.named_in(runs)
        canaries = [canary for canary in canaries if canary.declaration.release in named]
        # A run of several releases is evaluated as the selected one's, so for each canary apart.
        is_apart = releases.is_mixed(runs) if len(canaries) > 1 else pa.repeat(True, runs.num_rows)
        wanted = Selection(releases=sorted({canary.declaration.release for canary in canaries}))
        shared, apart = self._violations(runs.filter(pc.invert(is_apart)), steps, wanted), runs.filter(is_apart)
        for canary in canaries:
            release = canary.declaration.release
            if found := [row for row in shared if row["release"] == release]:
                counted = set(self._evaluator.select(runs, canary.selection)["run_id"].to_pylist())
                found = [row for row in found if row["run_id"] in counted]
            for row in (*found, *self._violations(apart, steps, canary.selection)):
                if releases.of_trace(row, row["trace_id"]) == release:
                    looks_back = row["rule_id"] in self._looking_back
                    certain_at = _certain_at(row, listening_since, looks_back)
                    if is_obligation := row["open_since"] is not None:
                        timeout = timedelta(seconds=self._contract.canary.conversation_timeout)
                        over_at = max(clock.moment(row["open_since"]), listening_since) + timeout
                        certain_at = max(certain_at or over_at, over_at)
                    certain_at = certain_at and max(certain_at, clock.moment(retries_until(canary)))
                    yield Suspect(canary.name, _reason(row), row["trace_ids"], certain_at, looks_back, is_obligation)

    def _violations(self, runs: pa.Table, steps: pa.Table, selection: Selection) -> list[dict[str, Any]]:
        if releases.named_in(runs).isdisjoint(selection.releases):
            return []
        runs = self._evaluator.select(runs, selection)
        runs = runs.filter(runs["surely_applies"])
        findings = self._evaluator.check(runs, steps).findings if runs.num_rows else None
        if findings is None or "violated" not in pc.unique(findings["verdict"]).to_pylist():
            return []
        contract, db = self._contract, duck.scratch()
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


def _certain_at(found: dict[str, Any], listening_since: datetime, looks_back: bool) -> datetime | None:
    last_span: datetime = found["last_received_at"]
    if not found["identified"] or found["revocable"]:
        return max(last_span, listening_since) + timedelta(microseconds=found["wait"])
    # An earlier run of the conversation can undo it too, and another receiver may still hold that run.
    return last_span if looks_back and found["may_be_undone"] else None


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
