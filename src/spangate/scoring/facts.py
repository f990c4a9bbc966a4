"""What the scorecard counts in each run besides its findings. Each group is one query, run only if wanted."""

from collections.abc import Iterable

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.kinds.kind import named
from spangate.contract.kinds.safe_retry import SafeRetry
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.errors import SpangateError
from spangate.scoring import claims, coverage, data_flow, eligibility

# The groups whose query names every column of `steps` that they read.
IN_OWN_SQL = frozenset({"coverage", "errors", "fields", "habits", "tools"})


def of_runs(
    db: duck.Connection, contract: Contract, runs: pa.Table, wanted: Iterable[str]
) -> tuple[pa.Table, dict[str, list[str]]]:
    """`runs`, less their bulky columns, with the wanted facts; and the columns of each group of facts.

    `db` is the evaluator's, after the rules have run.
    """
    joins, columns = "", {}
    for number, group in enumerate(wanted):
        values = duck.Parameters()
        statement = f"CREATE OR REPLACE TEMP TABLE facts_{number} AS {query(group, contract, values)}"
        try:
            with duck.deadline(db, 120):
                if group == "flow":
                    data_flow.trace(db)
                duck.execute(db, statement, values)
        except duckdb.Error as error:
            raise SpangateError(f"{group} cannot be computed: {duck.first_line(error)}") from None
        joins += f" LEFT JOIN facts_{number} USING (run_id)"
        columns[group] = [name for name in db.table(f"facts_{number}").columns if name != "run_id"]
    values = duck.Parameters()
    if condition := contract.outcome.eligible:
        joins = f" LEFT JOIN ({eligibility.query(contract, condition, values)}) USING (run_id) {joins}"
    added = f"""
        SELECT run_id, coalesce(skipped, []) AS skipped, * EXCLUDE (run_id, skipped)
        FROM ({claims.query(contract, values)})
        LEFT JOIN (SELECT run_id, list(rule_id) AS skipped FROM skips GROUP BY run_id) USING (run_id) {joins}
    """
    found = duck.fetch_small(db, added, values)
    found = found.take(pc.index_in(runs["run_id"], value_set=found["run_id"].combine_chunks())).drop_columns("run_id")
    kept = runs.drop_columns(dropped_columns(contract))
    return pa.table(kept.columns + found.columns, kept.column_names + found.column_names), columns


def dropped_columns(contract: Contract) -> list[str]:
    """The bulky columns of `runs`, apart from the texts that a limit names."""
    limits = contract.model_dump_json(include={"gates", "canary"}, exclude_defaults=True).lower()
    texts = ("final_answer", "earlier_answers", "user_request", "tool_definitions")
    return ["links", "evaluation_results", *(name for name in texts if name not in limits)]


def query(group: str, contract: Contract, values: duck.Parameters) -> str:
    if group.startswith("metric "):
        definition = contract.metrics[group.removeprefix("metric ")]
        return f"SELECT run_id, value AS {duck.identifier(group)} FROM ({definition.query()})"
    if group in ("coverage", "fields"):
        return (coverage.query if group == "coverage" else coverage.fields_query)(contract, values)
    tools = contract.tools
    return duck.load(__package__, f"facts_{group}.sql").format(
        mutates=named(contract.mutating_tools, values),
        escalates=named(tools.escalation, values),
        undoes=named(tools.undoing, values),
        unsafe_retries=_unsafe_retries(contract, values),
        schema_rules=f"{values.bind([rule.id for rule in contract.rules if rule.valid_arguments])}::VARCHAR[]",
    )


def _unsafe_retries(contract: Contract, values: duck.Parameters) -> str:
    """By the contract's own safe_retry rules if it has any. Without knowing which tools mutate, each is a doubt."""
    if kinds := [rule.safe_retry for rule in contract.rules if rule.safe_retry]:
        return " UNION ALL ".join(f"({kind.query(values)})" for kind in kinds)
    implied = SafeRetry(tool=contract.mutating_tools or ["*"], reconcile_with=contract.tools.reconciling or None)
    verdict = "violated" if contract.mutating_tools else "NULL::BOOLEAN"
    return f"SELECT run_id, step, {verdict} AS violated FROM ({implied.query(values)})"
