"""What each rule examined, and which of the fields that a contract names were there to examine."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from spangate.contract.expressions import STEP
from spangate.contract.kinds.kind import named, value_at
from spangate.contract.mentions import Field, Tool
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core import duck
from spangate.reports.common import RuleCoverage
from spangate.scoring import compiler
from spangate.scoring.sample import Sample

# The groups of facts that coverage and the evidence checks read.
FACTS = ("tools", "coverage", "fields")

_NO_ROWS = "SELECT NULL::VARCHAR AS run_id, {} WHERE false"


@dataclass(frozen=True)
class NamedField:
    """A field, with the rule or other part of the contract that names it."""

    owner: str
    field: Field


def named_fields(contract: Contract) -> list[NamedField]:
    """A run's `fields` refer to these by position."""
    return [NamedField(o, each) for o, found in contract.mentioned.items() for each in found if isinstance(each, Field)]


def of_rules(contract: Contract, runs: Sample) -> dict[str, RuleCoverage]:
    """For each rule, the runs and calls that it examined, and the runs that broke it or could not be checked."""
    report = {}
    for rule in contract.rules:
        examined = runs.where(applies(contract, rule))
        counts = {name: examined.sum(sql) for name, sql in _counted(contract, rule).items()}
        report[rule.id] = cast(RuleCoverage, {"runs": len(examined)} | counts)
    return report


def expressions(contract: Contract) -> list[str]:
    """Those that `of_rules` computes."""
    return [sql for rule in contract.rules for sql in (applies(contract, rule), *_counted(contract, rule).values())]


def _counted(contract: Contract, rule: Rule) -> dict[str, str]:
    quoted = duck.literal(rule.id)
    return {"calls": calls(contract, rule), "violated": f"{quoted} IN violated", "unknown": f"{quoted} IN undecided"}


def calls(contract: Contract, rule: Rule) -> str:
    """SQL for the number of a scored run's calls that the rule examined."""
    return f"examined_calls[{contract.rules.index(rule) + 1}]"


def applies(contract: Contract, rule: Rule) -> str:
    """SQL for whether the rule had anything to examine in a scored run."""
    quoted = duck.literal(rule.id)
    found = f"{calls(contract, rule)} > 0 OR {quoted} IN violated OR {quoted} IN undecided"
    if rule.supported_claim:
        found = f"{quoted} IN claims_made OR {quoted} IN violated OR {quoted} IN undecided"
    return f"{quoted} NOT IN skipped AND ({found if rule.kind.about or rule.supported_claim else 'true'})"


def query(contract: Contract, values: duck.Parameters) -> str:
    """The `coverage` facts, over the evaluator's tables."""
    counts = ", ".join(f"countif({_examines(rule, values)})" for rule in contract.rules)
    names = {m.name for found in contract.mentioned.values() for m in found if isinstance(m, Tool)}
    reuses = " UNION ALL ".join(_reused_approvals(contract, values)) or _NO_ROWS.format("'' AS rule_id")
    return duck.load(__package__, "facts_coverage.sql").format(
        counts=counts,
        zeros=", ".join("0" for _ in contract.rules),
        step=STEP,
        names=f"{values.bind(sorted(names))}::VARCHAR[]",
        reuses=reuses,
        claims=", ".join(_claims_made(contract, values)),
    )


def fields_query(contract: Contract, values: duck.Parameters) -> str:
    """The `fields` facts, over the evaluator's tables."""
    reads = (_read(number, each.field, values) for number, each in enumerate(named_fields(contract)))
    nothing = _NO_ROWS.format("0 AS number, '' AS name, '' AS path, '' AS json, false AS has_values, '' AS text")
    return duck.load(__package__, "facts_fields.sql").format(reads=" UNION ALL ".join([nothing, *reads]))


def _examines(rule: Rule, values: duck.Parameters) -> str:
    """A list of tools looks at every call, whatever its `when`."""
    if claim := rule.supported_claim:
        return f"{named(claim.by, values)} AND {claim.is_made(values)} IS NOT false"
    if not rule.kind.about:
        return "false" if rule.answer else "true"
    return f"{named(rule.kind.about, values)} AND ({compiler.applies_to_step(rule) or 'true'}) IS NOT false"


def _claims_made(contract: Contract, values: duck.Parameters) -> Iterator[str]:
    for rule in contract.rules:
        if rule.supported_claim:
            yield f"CASE WHEN {rule.supported_claim.is_made(values)} THEN {values.bind(rule.id)} END"


def _reused_approvals(contract: Contract, values: duck.Parameters) -> Iterator[str]:
    for rule in contract.rules:
        if rule.require_approval and not rule.require_approval.uses:
            found = f"SELECT run_id, step, true AS violated, '' AS reason FROM ({rule.require_approval.reuses(values)})"
            yield f"SELECT run_id, {values.bind(rule.id)} AS rule_id FROM ({compiler.in_scope(rule, found, values)})"


def _read(number: int, field: Field, values: duck.Parameters) -> str:
    # `failed_when` turns the results that it matches into errors, so they are read as they were given.
    source = "calls" if field.column == "arguments" else "given_steps"
    return f"""
        SELECT run_id, {number}, name, {values.bind(field.path)}, {value_at(field.path, values, field.column)},
            {bool(field.values)}, {field.column}
        FROM {source}
        WHERE kind = 'tool' AND {named(field.tools, values)} AND {field.column} NOT LIKE '"{{%'
    """
