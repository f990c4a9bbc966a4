"""Checked runs joined with their outcomes: the table that every figure is counted from."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract.model import Contract
from spangate.core import duck, prepared
from spangate.scoring import eligibility
from spangate.scoring.columns import Column, combinations
from spangate.scoring.evaluator import FINDINGS, Checked

_OF_CHECKS = pa.schema(
    {
        "verified": pa.bool_(),
        "failed_check": pa.string(),
        "other_failed_checks": pa.list_(pa.string()),
        "bad_effect": pa.bool_(),
        "reversed": pa.bool_(),
    }
)
# The columns that `outcome_verdicts` gives.
OF_OUTCOMES = pa.schema([*_OF_CHECKS, *((name, pa.bool_()) for name in ("eligible", "false_success", "passed"))])


@dataclass(frozen=True)
class Scored:
    contract: Contract
    runs: pa.Table
    findings: pa.Table


def join_outcomes(contract: Contract, checked: Sequence[Checked], outcomes: pa.Table) -> Scored:
    """`outcomes` has the one that counts for each run and check."""
    runs, findings = pa.concat_tables(p.runs for p in checked), pa.concat_tables(p.findings for p in checked)
    runs = side_by_side(runs, rule_verdicts(contract, runs["run_id"], findings))
    return Scored(contract, with_outcomes(contract, runs, outcomes), findings)


def with_outcomes(contract: Contract, runs: pa.Table, outcomes: pa.Table) -> pa.Table:
    """`runs` have the columns of `rule_verdicts`."""
    verdicts = outcome_verdicts(contract, runs, checks_of(runs["run_id"], outcomes))
    return side_by_side(runs, pa.table({name: column.expanded() for name, column in verdicts.items()}))


def rule_verdicts(contract: Contract, run_ids: pa.ChunkedArray, findings: pa.Table) -> pa.Table:
    """A row for each run, with the columns of scores.sql."""
    has_boundary = any(rule.category == "authorization" for rule in contract.rules)
    if findings.num_rows == 0:
        return _of_clean_run(has_boundary).take(np.zeros(len(run_ids), np.uint8))
    return _rule_verdicts(has_boundary, run_ids, findings)


def rule_verdict_names() -> list[str]:
    names: list[str] = _of_clean_run(False).column_names
    return names


def checks_of(run_ids: pa.ChunkedArray, outcomes: pa.Table) -> pa.ChunkedArray:
    """For each run, JSON of the name, result and effect of its counted outcomes, or NULL. Few runs differ in it."""
    if outcomes.num_rows == 0:
        return pa.chunked_array([pa.nulls(len(run_ids), pa.string())])
    found = pl.DataFrame(outcomes.select(["run_id", "check_name", "passed", "effect"])).sort("check_name")
    found = found.select("run_id", check=pl.struct("check_name", "passed", "effect").struct.json_encode())
    found = found.group_by("run_id").agg("check").with_columns(check="[" + pl.col("check").list.join(",") + "]")
    checks = pl.DataFrame({"run_id": run_ids}).join(found, "run_id", "left", maintain_order="left")["check"]
    return pa.chunked_array([checks.to_arrow().cast(pa.string())])


def read_with_outcomes(contract: Contract) -> list[str]:
    """The columns of runs that `outcome_verdicts` reads."""
    return ["task_family", "claimed", "rules_held", *([eligibility.RULED_OUT] if contract.outcome.eligible else [])]


def outcome_verdicts(contract: Contract, runs: pa.Table, checks: pa.ChunkedArray) -> dict[str, Column]:
    """Runs with the same checks are judged once."""
    reported, required = Column.of(checks), required_checks(contract, runs["task_family"])
    every = np.arange(runs.num_rows)
    pairs, places = combinations(
        [reported.places(every), required.places(every)], [len(reported.values), len(required.values)]
    )
    given = zip(reported.values.take(pairs[0]).to_pylist(), required.values.take(pairs[1]).to_pylist(), strict=True)
    judged = pa.Table.from_pylist([_judge(json.loads(text or "[]"), names) for text, names in given], _OF_CHECKS)
    columns = {name: Column(judged[name].combine_chunks(), places) for name in _OF_CHECKS.names}
    verified = columns["verified"].expanded()
    columns["eligible"] = Column(pa.array([True]), np.zeros(runs.num_rows, np.uint8))
    if contract.outcome.eligible:
        has_failure = pc.or_(judged["failed_check"].is_valid(), judged["other_failed_checks"].is_valid())
        eligible = eligibility.eligible(runs, has_failure.combine_chunks().take(places))
        # A check that passes where there was nothing to do would only flatter the rate.
        verified = pc.if_else(eligible, verified, None)
        columns |= {"eligible": Column(eligible), "verified": Column(verified)}
    return columns | {
        "false_success": Column(pc.and_kleene(runs["claimed"], pc.invert(verified)).combine_chunks()),
        "passed": Column(pc.and_kleene(runs["rules_held"], verified).combine_chunks()),
    }


def required_checks(contract: Contract, families: pa.ChunkedArray) -> Column:
    """The names of the checks that each run must pass."""
    by_family = contract.outcome.by_family
    names = [sorted(set(each)) for each in (*by_family.values(), contract.outcome.require)]
    places = pc.index_in(families.cast(pa.string()), value_set=pa.array(list(by_family), pa.string()))
    return Column(pa.array(names, pa.list_(pa.string())), places.fill_null(len(by_family)).to_numpy())


def side_by_side(*tables: pa.Table) -> pa.Table:
    return pa.table({name: rows[name] for rows in tables for name in rows.column_names})


def _judge(outcomes: list[dict[str, str]], required: list[str]) -> dict[str, object]:
    """The `scores` view in store/views.sql works out `verified` the same way."""
    failed = defaultdict(list)
    for each in (each for each in outcomes if not each["passed"]):
        failed[each["check_name"] in required].append(each)
    effects = {each["effect"] for each in outcomes}
    all_reported = bool(required) and set(required) <= {each["check_name"] for each in outcomes}
    described = (f"{e['check_name']} ({e['effect']})" if e["effect"] else e["check_name"] for e in failed[True])
    return {
        "verified": False if failed[True] else all_reported or None,
        "failed_check": min(described, default=None),
        "other_failed_checks": [each["check_name"] for each in failed[False]] or None,
        "bad_effect": bool(effects & {"duplicate", "partial"}),
        "reversed": "reversed" in effects if outcomes else None,
    }


@cache
def _of_clean_run(has_boundary: bool) -> pa.Table:
    return _rule_verdicts(has_boundary, pa.chunked_array([[""]]), FINDINGS.empty_table())


def _rule_verdicts(has_boundary: bool, run_ids: pa.ChunkedArray, findings: pa.Table) -> pa.Table:
    query = duck.load(__package__, "scores.sql").format(has_boundary=has_boundary)
    return prepared.fetch(
        query, checked=pa.table({"run_id": run_ids, "place": np.arange(len(run_ids))}), findings=findings
    )
