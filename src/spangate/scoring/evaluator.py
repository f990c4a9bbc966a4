"""Apply a contract's rules to some whole runs. Pure: tables in, tables out."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.func import FunctionNullHandling

from spangate import trajectory
from spangate.contract import kinds
from spangate.contract.expressions import enclosed
from spangate.contract.kinds.valid_arguments import schema_problem
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core import duck
from spangate.errors import SpangateError
from spangate.scoring import claims, compiler, coverage, facts
from spangate.scoring.context import NO_CONTEXT, Context
from spangate.scoring.sampled_results import SampledResults
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.lookup import among, having

# Raise this when a rule kind's meaning changes. Findings record it.
EVALUATOR_VERSION = 2
MAX_RULE_SECONDS = 120
# How many more tries a rule that crashed gets, on halves, to find the runs that it can still judge.
_MOST_RETRIES = 30
# Which of the steps in `reported` count as failed: those seen to have, and then each way of supposing that others did.
_SEEN_FAILURES = "WHERE certain"
_SUPPOSED_FAILURES = ("", "QUALIFY certain OR step = min(step) OVER (PARTITION BY run_id, certain)")


@dataclass(frozen=True)
class Checked:
    """The runs that the contract applies to, with what is known of each, and their findings."""

    runs: pa.Table
    findings: pa.Table
    # The runs of the same parts that do not count, as `left_out.SCHEMA`, if they were asked for.
    left_out: pa.Table | None = None


class Evaluator:
    """Not for use from two threads at once. `wanted` names the groups of facts to add to each run."""

    def __init__(
        self,
        contract: Contract,
        context: Context = NO_CONTEXT,
        rules: Sequence[Rule] | None = None,
        wanted: Iterable[str] = (),
    ) -> None:
        self.contract = contract
        self._conversations = context.conversations
        self._rules = contract.rules if rules is None else rules
        self._wanted = sorted(set(wanted))
        self.sampled_results = SampledResults(contract, self._rules)
        self._db = duck.sandbox()
        self._db.execute(duck.load(trajectory.__name__, "json.sql"))
        self._db.execute(duck.load(kinds.__name__, "macros.sql"))
        self._db.create_function("schema_problem", schema_problem, ["VARCHAR"] * 3, "VARCHAR")
        self._db.create_function(
            "pseudonym",
            lambda text: text and context.pseudonym(text),
            ["VARCHAR"],
            "VARCHAR",
            null_handling=FunctionNullHandling.SPECIAL,
        )
        self._db.register("rules", _describe(self._rules))

    @property
    def looks_back(self) -> bool:
        return any(rule.kind.looks_back for rule in self._rules)

    @cached_property
    def unread(self) -> list[str]:
        """The bulky columns of `steps` that make no difference to `check`. A user's SQL could read any of them."""
        has_sql = any(r.when or r.sql or r.any_of for r in self._rules)
        if has_sql or self.contract.failed_when or set(self._wanted) - {"fields"}:
            return []
        queries = " ".join(rule.kind.query(duck.Parameters()) for rule in self._rules)
        queries += "".join(each.field.column for each in coverage.named_fields(self.contract) if self._wanted)
        queries += claims.query(self.contract, duck.Parameters())
        return [column for column in ("arguments", "result", "user_input") if column not in queries]

    def select(self, runs: pa.Table, selection: Selection = EVERYTHING) -> pa.Table:
        """The runs to check. A partial run stays in while what would exclude it is merely missing."""
        values = duck.Parameters()
        applies = enclosed("true" if selection.all_apply else self.contract.applies_to or "true")
        failed = f"try({applies} IS NULL) IS NULL"
        self._db.register("given_runs", runs)
        query = f"""
            SELECT
                * REPLACE (
                    {selection.release(values)} AS release,
                    CASE WHEN {failed} THEN 'partial' ELSE evidence END AS evidence,
                    CASE WHEN {failed} THEN 'applies_to fails on its values' ELSE evidence_gap END AS evidence_gap
                ),
                try({applies}) IS NOT NULL AS surely_applies
            FROM given_runs AS run
            WHERE {selection.condition(values)} AND coalesce(try({applies}), run.evidence = 'partial' OR {failed})
        """
        try:
            return duck.fetch(self._db, query, values)
        except duckdb.Error as error:
            raise SpangateError(f"the filter fails on a run: {duck.first_line(error)}") from None

    def check(self, runs: pa.Table, steps: pa.Table) -> Checked:
        """`runs` come from `select`. `steps` holds at least theirs."""
        related, steps = self._with_conversations(runs, steps)
        self._db.execute(duck.load(__package__, "blank.sql"))
        self._prepare(runs, related, steps)
        crashed = [(rule, error) for rule in self._rules if (error := self._apply(rule))]
        for rule, error in crashed:
            self._isolate(rule, error, runs, related, steps)
        if crashed:
            self._prepare(runs, related, steps)
        if self.contract.failed_when and duck.fetch(self._db, "FROM reported WHERE NOT certain LIMIT 1").num_rows:
            self._suppose_failures(runs, related, steps)
        for rule in self._rules:
            values = duck.Parameters()
            if scope := compiler.runs_in_scope(rule, values):
                self._execute(
                    f"INSERT INTO skips SELECT {values.bind(rule.id)}, run_id FROM ({scope}) WHERE NOT applies", values
                )
        self.sampled_results.recall_verdicts(self._db, related)
        findings = duck.fetch(self._db, duck.load(__package__, "findings.sql"))
        return Checked(
            self.sampled_results.recall_facts(runs, facts.of_runs(self._db, self.contract, self._wanted)), findings
        )

    def as_judged(self, runs: pa.Table, steps: pa.Table) -> pa.Table:
        """The steps as rules see them: a result that `failed_when` matches is an error."""
        self._db.register("given_runs", runs)
        return self._with_reported_failures(steps)[1] if self.contract.failed_when else steps

    def _with_conversations(self, runs: pa.Table, steps: pa.Table) -> tuple[pa.Table, pa.Table]:
        columns = ["run_id", "conversation_id", "start_time", "evidence", "last_received_at", "sampled_at"]
        if not (self.looks_back and self._conversations):
            return runs.select(columns), steps
        others, their_steps = self._conversations(runs["conversation_id"])
        others = others.filter(pc.invert(pc.is_in(others["run_id"], value_set=runs["run_id"].combine_chunks())))
        pieces = [having(steps, "run_id", runs["run_id"]), having(their_steps, "run_id", others["run_id"])]
        own = runs.select(columns)
        return pa.concat_tables([own, others.select(columns).cast(own.schema)]), pa.concat_tables(pieces)

    def _prepare(self, runs: pa.Table, related: pa.Table, steps: pa.Table, failures: str = _SEEN_FAILURES) -> None:
        self._db.register("given_runs", runs)
        self._db.register("given_steps", steps)
        if self.contract.failed_when:
            runs, steps = self._with_reported_failures(steps, failures)
        own = having(steps, "run_id", runs["run_id"])
        tables = {"runs": runs, "related_runs": related, "known_steps": steps, "steps": own}
        for name, rows in (tables | {"attempts": _unsettled(own, runs)}).items():
            self._db.register(name, rows)
        self._db.execute(duck.load(__package__, "prepare.sql"))
        if self.looks_back:
            self._db.execute(duck.load(__package__, "conversations.sql"))

    def _with_reported_failures(self, steps: pa.Table, failures: str = _SEEN_FAILURES) -> tuple[pa.Table, pa.Table]:
        self._db.register("given_steps", steps)
        values = duck.Parameters()
        reported = compiler.reported_failures(self.contract, values)
        self._execute(f"CREATE OR REPLACE TEMP TABLE reported AS {reported}", values)
        self._db.execute(f"CREATE OR REPLACE TEMP TABLE failed AS FROM reported {failures}")
        self._db.execute(duck.load(__package__, "failures.sql"))
        return duck.fetch(self._db, "FROM corrected_runs"), duck.fetch(self._db, "FROM corrected_steps")

    def _suppose_failures(self, runs: pa.Table, related: pa.Table, steps: pa.Table) -> None:
        """A result that is unrecorded or redacted may be a failure. A finding stands only if it does either way."""
        for failures in _SUPPOSED_FAILURES:
            self._db.execute("CREATE OR REPLACE TEMP TABLE offences_so_far AS FROM offences; DELETE FROM offences")
            self._prepare(runs, related, steps, failures)
            for rule in self._rules:
                self._apply(rule)
            self._db.execute(duck.load(__package__, "failures_unseen.sql"))
        self._prepare(runs, related, steps)

    def _apply(self, rule: Rule) -> duckdb.Error | None:
        values = duck.Parameters()
        query = f"INSERT INTO offences SELECT {values.bind(rule.id)}, *, false FROM ({compiler.offences(rule, values)})"
        try:
            with duck.deadline(self._db, MAX_RULE_SECONDS):
                self._execute(query, values)
        except duckdb.Error as error:
            return error
        return None

    def _isolate(self, rule: Rule, error: duckdb.Error, runs: pa.Table, related: pa.Table, steps: pa.Table) -> None:
        """One run that crashes a rule should not hide what the rule would find in the others."""
        failing, retries = deque([(runs, error)]), 0
        while failing:
            some, error = failing.popleft()
            if some.num_rows > 1 and retries < _MOST_RETRIES and not isinstance(error, duckdb.InterruptException):
                retries += 2
                for half in (some.slice(0, some.num_rows // 2), some.slice(some.num_rows // 2)):
                    self._prepare(half, related, steps)
                    if again := self._apply(rule):
                        failing.append((half, again))
                continue
            slow = isinstance(error, duckdb.InterruptException)
            cause = f"it ran for more than {MAX_RULE_SECONDS} seconds" if slow else duck.first_line(error)
            self._db.execute(
                "INSERT INTO offences SELECT ?, unnest(?::VARCHAR[]), NULL, NULL, ?, true",
                [rule.id, some["run_id"].to_pylist(), f"The rule crashed: {cause}."],
            )

    def _execute(self, query: str, values: duck.Parameters) -> None:
        self._db.execute(query, values.used_by(query))


def _unsettled(steps: pa.Table, runs: pa.Table) -> pa.Table:
    """In a partial run, a call seen only in messages may yet get its own span, which can tell a different outcome."""
    partial = runs["run_id"].filter(pc.equal(runs["evidence"], "partial"))
    if len(partial) == 0:
        return steps
    unsure = pc.and_(among(steps, "run_id", partial), pc.equal(steps["source"], "messages").fill_null(False))
    status = pc.if_else(unsure, "requested", steps["status"])
    return steps.set_column(steps.schema.get_field_index("status"), "status", status)


def _describe(rules: Sequence[Rule]) -> pa.Table:
    texts, flags = ("rule_id", "severity", "category"), ("rests_on_absence", "shown_by_one_step", "looks_back")
    schema = pa.struct([*((name, pa.string()) for name in texts), *((name, pa.bool_()) for name in flags)])
    rows = [
        (
            r.id,
            r.severity,
            r.category,
            k.rests_on_absence,
            k.shown_by_one_step and not (r.when or r.families),
            k.looks_back,
        )
        for r, k in ((rule, rule.kind) for rule in rules)
    ]
    return pa.Table.from_struct_array(pa.array(rows, schema))
