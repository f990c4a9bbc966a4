"""Bind a contract's SQL where it will run. The loader binds each fragment alone, which is not always the same."""

import re
from collections.abc import Iterator

import pyarrow as pa

from spangate.contract.expressions import is_about_steps
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.core.documents import Problem
from spangate.errors import SpangateError
from spangate.scoring.evaluator import Evaluator
from spangate.scoring.sample import Sample
from spangate.scoring.scored import join_outcomes
from spangate.store.schemas import OUTCOMES, RUNS, STEPS

# Any other error depends on a run's values, and the blank run below is no real one.
_UNBOUND = re.compile(r"(Binder|Catalog|Parser) Error.*")


def problems(contract: Contract) -> Iterator[Problem]:
    everywhere = contract.model_copy(update={"applies_to": None})
    evaluator = Evaluator(everywhere, rules=[_unscoped(rule) for rule in contract.rules], runs_every_rule=True)
    # A crash is reported on the runs that it affects, so there must be one.
    blank = evaluator.select(pa.Table.from_pylist([{"run_id": "0", "evidence": "complete"}], RUNS))
    checked = evaluator.check(blank, STEPS.empty_table())
    crashes = {row["rule_id"]: row["reason"] for row in checked.findings.to_pylist() if row["crashed"]}
    for index, rule in enumerate(contract.rules):
        yield from _unbound(("rules", index), crashes.get(rule.id))
    for name in contract.metrics:
        try:
            Evaluator(everywhere, rules=[], wanted=contract.metric(name).facts).check(blank, STEPS.empty_table())
        except SpangateError as error:
            yield from _unbound(("metrics", name), str(error))
    sample = Sample.of(join_outcomes(contract, [checked], OUTCOMES.empty_table()).runs.slice(0, 0))
    for path, thresholds in ((("gates",), contract.gates), (("canary", "abort_on"), contract.canary.abort_on)):
        for index, threshold in enumerate(thresholds):
            try:
                sample.where(threshold.where)
            except SpangateError as error:
                yield from _unbound((*path, index, "where"), str(error))


def _unscoped(rule: Rule) -> Rule:
    """A rule that skips the blank run would report nothing on it."""
    when = rule.when if rule.when and is_about_steps(rule.when) else None
    return rule.model_copy(update={"families": None, "when": when})


def _unbound(path: tuple[str | int, ...], error: str | None) -> Iterator[Problem]:
    if found := _UNBOUND.search(error or ""):
        yield path, f"its SQL cannot run here: {found[0]}"
