"""Apply a contract's rules to some whole runs. Pure: tables in, tables out."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from spangate import duck, trajectory
from spangate.contract import kinds
from spangate.contract.expressions import enclosed
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.scoring.selection import EVERYTHING, Selection

# Raise this when a rule kind's meaning changes. Findings record it.
EVALUATOR_VERSION = 1


@dataclass(frozen=True)
class Checked:
    """The runs that the contract applies to, each with its claim, and at most one finding a run and rule."""

    runs: pa.Table
    findings: pa.Table


class Evaluator:
    """Not for use from two threads at once."""

    def __init__(self, contract: Contract, rules: Sequence[Rule] | None = None) -> None:
        self.contract = contract
        self._rules = contract.rules if rules is None else rules
        self._db = duck.sandbox()
        self._db.execute(duck.load(trajectory.__name__, "json.sql"))
        self._db.execute(duck.load(kinds.__name__, "macros.sql"))

    def select(self, runs: pa.Table, selection: Selection = EVERYTHING) -> pa.Table:
        """The runs to check. A partial run stays in while what would exclude it is merely missing."""
        values = duck.Parameters()
        applies = enclosed(self.contract.applies_to or "true")
        claim = self.contract.outcome.claim
        said = f"regexp_matches(final_answer, {values.bind(claim.answer_matches)})" if claim else "NULL"
        self._db.register("given_runs", runs)
        failed = f"try({applies} IS NULL) IS NULL"
        query = f"""
            SELECT
                * REPLACE (
                    {selection.release(values)} AS release,
                    CASE WHEN {failed} THEN 'partial' ELSE evidence END AS evidence,
                    CASE WHEN {failed} THEN 'applies_to fails on its values' ELSE evidence_gap END AS evidence_gap
                ),
                coalesce(claimed_success, {said}) AS claimed,
                try({applies}) IS NOT NULL AS surely_applies
            FROM given_runs AS run
            WHERE {selection.condition(values)} AND coalesce(try({applies}), run.evidence = 'partial' OR {failed})
        """
        return duck.fetch(self._db, query, values)

    def check(self, runs: pa.Table, steps: pa.Table) -> Checked:
        """`runs` come from `select`. `steps` holds at least theirs."""
        self._db.register("given_runs", runs)
        self._db.register("given_steps", steps)
        self._db.execute(duck.load(__package__, "prepare.sql"))
        for rule in self._rules:
            values = duck.Parameters()
            query = f"""
                INSERT INTO offences
                SELECT {values.bind(rule.id)}, run_id, step, violated, reason FROM ({rule.kind.query(values)})
            """
            self._db.execute(query, values.used_by(query))
        self._db.register("rules", self._rule_table())
        findings = duck.fetch(self._db, duck.load(__package__, "findings.sql"))
        return Checked(runs.drop_columns(["final_answer", "tool_definitions", "links"]), findings)

    def _rule_table(self) -> pa.Table:
        rows = [
            (rule.id, rule.severity, rule.kind.rests_on_absence, rule.kind.shown_by_one_step) for rule in self._rules
        ]
        schema = pa.struct(
            [
                ("rule_id", pa.string()),
                ("severity", pa.string()),
                ("rests_on_absence", pa.bool_()),
                ("shown_by_one_step", pa.bool_()),
            ]
        )
        return pa.Table.from_struct_array(pa.array(rows, schema))
