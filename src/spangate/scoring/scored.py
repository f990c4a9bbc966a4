"""Checked runs joined with their outcomes: the table that every figure is counted from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.core import clock, duck
from spangate.ingest.otlp.schema import TIME
from spangate.scoring.evaluator import EVALUATOR_VERSION, Checked
from spangate.store.store import Store


@dataclass(frozen=True)
class Scored:
    contract: Contract
    runs: pa.Table
    findings: pa.Table


def join_outcomes(contract: Contract, checked: Sequence[Checked], outcomes: pa.Table) -> Scored:
    """`outcomes` has the one that counts for each run and check."""
    findings = pa.concat_tables(part.findings for part in checked)
    db = duck.scratch()
    runs = pa.concat_tables(part.runs for part in checked)
    db.register(
        "checked", runs.select(["run_id", "task_family", "claimed"]).append_column("place", [np.arange(len(runs))])
    )
    db.register("findings", findings)
    db.register("outcomes", outcomes)
    families = contract.outcome.by_family
    checks = pa.array([sorted(set(names)) for names in families.values()], pa.list_(pa.string()))
    db.register("families", pa.table({"task_family": pa.array(list(families), pa.string()), "checks": checks}))
    has_boundary = any(rule.category == "authorization" for rule in contract.rules)
    parameters = {"required": sorted(set(contract.outcome.require)), "has_boundary": has_boundary}
    verdicts = db.sql(duck.load(__package__, "scores.sql"), params=parameters).to_arrow_table()
    return Scored(
        contract, pa.table(runs.columns + verdicts.columns, runs.schema.names + verdicts.schema.names), findings
    )


def record(store: Store, scored: Scored) -> None:
    """Findings go first: they count only once the scores of the same moment are there."""
    contract = scored.contract
    stamp = {
        "contract": pa.scalar(contract.name),
        "contract_hash": pa.scalar(contract.hash),
        "contract_version": pa.scalar(contract.version, pa.string()),
        "evaluator_version": pa.scalar(EVALUATOR_VERSION),
        "scored_at": pa.scalar(clock.now_us(), TIME),
    }
    for name, rows in (("findings", scored.findings), ("scores", scored.runs)):
        schema = store[name].schema
        columns = [pa.repeat(stamp[f.name], rows.num_rows) if f.name in stamp else rows[f.name] for f in schema]
        store[name].append(pa.table(columns, schema=schema))
