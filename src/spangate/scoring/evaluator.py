"""Apply a contract's rules to some whole runs. Pure: tables in, tables out."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.kinds.kind import StepNames
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core import duck
from spangate.core.lazy import cached_property
from spangate.errors import SpangateError
from spangate.scoring import compiler, facts, rule_database
from spangate.scoring.context import NO_CONTEXT, Context
from spangate.scoring.sampled_results import SampledResults
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.lookup import among, having
from spangate.store.schemas import RUNS

# Raise this when a rule kind's meaning changes. Findings record it.
EVALUATOR_VERSION = 2
MAX_RULE_SECONDS = 120
# How many more tries a rule that crashed gets, on halves, to find the runs that it can still judge.
_MOST_RETRIES = 30
# Which of the steps in `reported` count as failed: those seen to have, and then each way of supposing that others did.
# The ways are all of them and the first of each run, by the number of unseen results that it takes to matter.
SEEN_FAILURES = "WHERE certain"
SUPPOSED_FAILURES = {1: "", 2: "QUALIFY certain OR step = min(step) OVER (PARTITION BY run_id, certain)"}

FINDINGS = pa.schema(
    {
        **dict.fromkeys(("run_id", "rule_id", "severity", "category", "verdict"), pa.string()),
        "step": pa.int64(),
        **dict.fromkeys(("trace_id", "span_id", "step_name", "reason"), pa.string()),
        **dict.fromkeys(("crashed", "executed", "revocable"), pa.bool_()),
        # If a later run of the conversation can undo it: when that was last heard from, in microseconds.
        "open_since": pa.int64(),
    }
)


@dataclass(frozen=True)
class Checked:
    """The runs that the contract applies to, with what is known of each, and their findings."""

    runs: pa.Table
    findings: pa.Table
    # The columns of `runs` that each wanted group of facts added.
    facts: dict[str, list[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Batch:
    """The runs to check, those together with the others of their conversations, and the steps of at least all these."""

    runs: pa.Table
    related: pa.Table
    steps: pa.Table
    # The run id of each result that `failed_when` cannot see.
    unseen: Sequence[str] = ()


class Evaluator:
    """Cheap to make, and safe to share between threads. `wanted` names the groups of facts to add to each run.

    A rule that can find nothing in the steps in hand is not run, unless `runs_every_rule` is set to test its SQL.
    """

    def __init__(
        self,
        contract: Contract,
        context: Context = NO_CONTEXT,
        rules: Sequence[Rule] | None = None,
        wanted: Iterable[str] = (),
        runs_every_rule: bool = False,
    ) -> None:
        self.contract = contract
        self._context = context
        self._rules = contract.rules if rules is None else rules
        self._wanted = sorted(set(wanted))
        self._runs_every_rule = runs_every_rule
        self.sampled_results = SampledResults(contract, self._rules)

    @cached_property
    def looks_back(self) -> bool:
        return any(rule.kind.looks_back for rule in self._rules)

    @cached_property
    def unread(self) -> list[str]:
        """The bulky columns of `steps` that make no difference to `check`. A user's SQL could read any of them."""
        read = self.contract.rules if "coverage" in self._wanted else ()
        if any(rule.has_user_sql for rule in (*self._rules, *read)) or not set(self._wanted) <= facts.IN_OWN_SQL:
            return []
        queries = [rule.kind.query(duck.Parameters()) for rule in self._rules]
        queries += [facts.query(group, self.contract, duck.Parameters()) for group in self._wanted]
        queries += ["result"] if self.contract.failed_when else []
        queries += ["arguments result user_input"] if self.contract.outcome.eligible else []
        return [column for column in ("arguments", "result", "user_input") if column not in " ".join(queries)]

    def select(self, runs: pa.Table, selection: Selection = EVERYTHING) -> pa.Table:
        """The runs to check. A partial run stays in while what would exclude it is merely missing."""
        values = duck.Parameters()
        applies_to = None if selection.all_apply else self.contract.applies_to
        every = runs.append_column("surely_applies", pa.repeat(True, len(runs)))
        if (query := compiler.selected_runs("given_runs", applies_to, selection, values)) is None:
            return every
        try:
            with rule_database.session(self._context.pseudonym) as db:
                db.register("given_runs", runs)
                return _as(duck.fetch(db, query, values), every.schema)
        except duckdb.Error as error:
            raise SpangateError(f"the filter fails on a run: {duck.first_line(error)}") from None

    def check(self, runs: pa.Table, steps: pa.Table) -> Checked:
        """`runs` come from `select`. `steps` holds at least theirs."""
        batch = self._with_conversations(runs, steps)
        with rule_database.session(self._context.pseudonym, batch.steps.num_rows) as db:
            db.execute(duck.load(__package__, "blank.sql"))
            judged = self._with_failures(db, batch)
            names = self._lay_out(db, judged)
            crashed = [(rule, error) for rule in self._rules if (error := self._apply(db, rule, names))]
            for rule, error in crashed:
                self._isolate(db, rule, error, judged)
            if has_doubts := bool(judged.unseen and self._rules):
                self._suppose_failures(db, batch, Counter(judged.unseen))
            if crashed or has_doubts:
                self._lay_out(db, judged)
            if "fields" in self._wanted:
                db.register("given_steps", batch.steps)
            for rule in self._rules:
                values = duck.Parameters()
                if scope := compiler.runs_in_scope(rule, values):
                    skipped = f"SELECT {values.bind(rule.id)}, run_id FROM ({scope}) WHERE NOT applies"
                    duck.execute(db, f"INSERT INTO skips {skipped}", values)
            findings = self._findings(db, batch)
            checked, columns = facts.of_runs(db, self.contract, judged.runs, self._wanted)
        return Checked(self.sampled_results.recall_facts(runs, checked), findings, columns)

    def violations(self, rule: Rule, runs: pa.Table, steps: pa.Table) -> pa.Table:
        """`run_id, step` of every step that breaks a rule within its run, where a finding has only the first."""
        with rule_database.session(self._context.pseudonym, steps.num_rows) as db:
            self._lay_out(db, _Batch(runs, runs, steps))
            values = duck.Parameters()
            query = f"SELECT DISTINCT run_id, step FROM ({compiler.offences(rule, values)}) WHERE violated"
            return duck.fetch_small(db, query, values)

    def as_judged(self, runs: pa.Table, steps: pa.Table) -> pa.Table:
        """The steps as rules see them: a result that `failed_when` matches is an error."""
        with rule_database.session(self._context.pseudonym) as db:
            return self._with_failures(db, _Batch(runs, runs, steps)).steps

    def _with_conversations(self, runs: pa.Table, steps: pa.Table) -> _Batch:
        own = runs.select(RUNS.names)
        if not (self.looks_back and self._context.conversations):
            return _Batch(runs, own, steps)
        others, their_steps = self._context.conversations(runs["conversation_id"])
        others = others.filter(pc.invert(pc.is_in(others["run_id"], value_set=runs["run_id"].combine_chunks())))
        pieces = [having(steps, "run_id", runs["run_id"]), having(their_steps, "run_id", others["run_id"])]
        related = pa.concat_tables([own, others.select(RUNS.names).cast(own.schema)])
        return _Batch(runs, related, pa.concat_tables(pieces))

    def _with_failures(self, db: duck.Connection, batch: _Batch, failures: str = SEEN_FAILURES) -> _Batch:
        """The batch as rules see it: a result that `failed_when` matches is an error."""
        if not self.contract.failed_when:
            return batch
        db.register("given_steps", batch.steps)
        values = duck.Parameters()
        reported = compiler.reported_failures(self.contract, values)
        duck.execute(db, f"CREATE OR REPLACE TEMP TABLE reported AS {reported}", values)
        db.execute(f"CREATE OR REPLACE TEMP TABLE failed AS FROM reported {failures}")
        failed = duck.fetch(db, "SELECT run_id FROM failed")[0]
        unseen = duck.fetch(db, "SELECT run_id FROM reported WHERE NOT certain")[0]
        steps = duck.fetch(db, duck.load(__package__, "failed_steps.sql")) if len(failed) else batch.steps
        related = _with_tool_errors(batch.related, failed, unseen) if self.looks_back else batch.related
        return _Batch(_with_tool_errors(batch.runs, failed, unseen), related, steps, unseen.to_pylist())

    def _lay_out(self, db: duck.Connection, batch: _Batch) -> StepNames:
        """Gives `db` the tables that rules read, and returns the names of their steps."""
        own = having(batch.steps, "run_id", batch.runs["run_id"])
        for name, rows in {"runs": batch.runs, "steps": own, "attempts": unsettled(own, batch.runs)}.items():
            db.register(name, rows)
        if self.looks_back:
            db.register("related_runs", batch.related)
            db.register("known_steps", batch.steps)
            db.execute(duck.load(__package__, "conversations.sql"))
        return _names(batch.steps if self.looks_back else own, self.looks_back)

    def _suppose_failures(self, db: duck.Connection, batch: _Batch, unseen: Counter[str]) -> None:
        """A result that is unrecorded or redacted may be a failure. A finding stands only if it does either way."""
        for least, failures in SUPPOSED_FAILURES.items():
            doubted = self._affected_by(batch, [run_id for run_id, count in unseen.items() if count >= least])
            if doubted.runs.num_rows:
                names = self._lay_out(db, self._with_failures(db, doubted, failures))
                db.execute("CREATE OR REPLACE TEMP TABLE offences_so_far AS FROM offences; DELETE FROM offences")
                for rule in self._rules:
                    self._apply(db, rule, names)
                db.execute(duck.load(__package__, "failures_unseen.sql"))

    def _affected_by(self, batch: _Batch, run_ids: list[str]) -> _Batch:
        """The runs whose findings can depend on the steps of these. A user's query may read across runs."""
        if any(rule.kind.has_user_sql for rule in self._rules):
            return batch
        keep = among(batch.related, "run_id", run_ids)
        if self.looks_back:
            keep |= among(batch.related, "conversation_id", batch.related["conversation_id"].filter(keep))
        related = batch.related.filter(keep)
        ids = related["run_id"]
        return _Batch(having(batch.runs, "run_id", ids), related, having(batch.steps, "run_id", ids))

    def _apply(self, db: duck.Connection, rule: Rule, names: StepNames) -> duckdb.Error | None:
        # A user's SQL always runs, so that an error in it shows whatever the runs called.
        if not (self._runs_every_rule or rule.has_user_sql or rule.kind.may_find(names)):
            return None
        values = duck.Parameters()
        query = f"INSERT INTO offences SELECT {values.bind(rule.id)}, *, false FROM ({compiler.offences(rule, values)})"
        try:
            with duck.deadline(db, MAX_RULE_SECONDS):
                duck.execute(db, query, values)
        except duckdb.Error as error:
            return error
        return None

    def _isolate(self, db: duck.Connection, rule: Rule, error: duckdb.Error, batch: _Batch) -> None:
        """One run that crashes a rule should not hide what the rule would find in the others."""
        failing, retries = deque([(batch.runs, error)]), 0
        while failing:
            some, error = failing.popleft()
            if some.num_rows > 1 and retries < _MOST_RETRIES and not isinstance(error, duckdb.InterruptException):
                retries += 2
                for half in (some.slice(0, some.num_rows // 2), some.slice(some.num_rows // 2)):
                    names = self._lay_out(db, _Batch(half, batch.related, batch.steps))
                    if again := self._apply(db, rule, names):
                        failing.append((half, again))
                continue
            slow = isinstance(error, duckdb.InterruptException)
            cause = f"it ran for more than {MAX_RULE_SECONDS} seconds" if slow else duck.first_line(error)
            db.execute(
                "INSERT INTO offences SELECT ?, unnest(?::VARCHAR[]), NULL, NULL, ?, true",
                [rule.id, some["run_id"].to_pylist(), f"The rule crashed: {cause}."],
            )

    def _findings(self, db: duck.Connection, batch: _Batch) -> pa.Table:
        any_sampled = batch.related["sampled_at"].null_count < batch.related.num_rows
        any_partial = pc.any(pc.equal(batch.runs["evidence"], "partial")).as_py()
        may_have_any = any_sampled or any_partial or db.execute("SELECT 1 FROM offences LIMIT 1").fetchall()
        if not (self._rules and may_have_any):
            return FINDINGS.empty_table()
        db.register("rules", describe(self._rules))
        if any_sampled:
            db.register("given_runs", batch.runs)
            db.register("related_runs", batch.related)
            self.sampled_results.recall_verdicts(db, batch.related)
        return duck.fetch_small(db, duck.load(__package__, "findings.sql"))


def _as(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """DuckDB renames the items of lists and maps."""
    return rows.cast(schema) if rows.schema.names == schema.names else rows


def _names(steps: pa.Table, across_runs: bool) -> StepNames:
    """A conversation has several runs, so `across_runs` takes all the steps as one thread."""

    def most(rows: pa.Table) -> dict[str | None, int]:
        keys = ["name"] if across_runs else ["name", "run_id"]
        counted = rows.group_by(keys, use_threads=False).aggregate([([], "count_all")])
        largest = counted.group_by("name", use_threads=False).aggregate([("count_all", "max")])
        return dict(zip(largest["name"].to_pylist(), largest["count_all_max"].to_pylist(), strict=True))

    calls = steps.select(["run_id", "name", "status"]).filter(pc.not_equal(steps["kind"], "model"))
    return StepNames(most(calls), most(calls.filter(pc.equal(calls["status"], "error"))))


def _with_tool_errors(runs: pa.Table, failed: pa.ChunkedArray, unseen: pa.ChunkedArray) -> pa.Table:
    """Both have a run id for each step. A run is not known to be free of errors while a result of it is unseen."""
    places = pc.index_in(failed, value_set=runs["run_id"].combine_chunks()).drop_null().to_numpy()
    errors = pc.add(runs["tool_errors"], np.bincount(places, minlength=runs.num_rows))
    unknown = pc.and_(pc.equal(errors, 0), among(runs, "run_id", unseen))
    return runs.set_column(runs.schema.get_field_index("tool_errors"), "tool_errors", pc.if_else(unknown, None, errors))


def unsettled(steps: pa.Table, runs: pa.Table) -> pa.Table:
    """In a partial run, a call seen only in messages may yet get its own span, which can tell a different outcome."""
    partial = runs["run_id"].filter(pc.equal(runs["evidence"], "partial"))
    if len(partial) == 0:
        return steps
    unsure = pc.and_(among(steps, "run_id", partial), pc.equal(steps["source"], "messages").fill_null(False))
    status = pc.if_else(unsure, "requested", steps["status"])
    return steps.set_column(steps.schema.get_field_index("status"), "status", status)


def describe(rules: Sequence[Rule]) -> pa.Table:
    texts = ("rule_id", "severity", "category")
    flags = ("rests_on_absence", "shown_by_one_step", "looks_back", "looks_ahead")
    schema = pa.struct([*((name, pa.string()) for name in texts), *((name, pa.bool_()) for name in flags)])
    rows = [
        (
            r.id,
            r.severity,
            r.category,
            k.rests_on_absence,
            k.shown_by_one_step and not (r.when or r.families),
            k.looks_back,
            k.looks_ahead,
        )
        for r, k in ((rule, rule.kind) for rule in rules)
    ]
    return pa.Table.from_struct_array(pa.array(rows, schema))
