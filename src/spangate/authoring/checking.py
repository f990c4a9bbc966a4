"""Whether a contract is valid, what it leaves unenforced, and how much evidence its gates ask for."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spangate.authoring import binding
from spangate.contract import gating
from spangate.contract.load import load
from spangate.contract.model import Contract
from spangate.contract.thresholds import Gate
from spangate.core import documents
from spangate.core.messages import suggest
from spangate.evidence.review import CHECKS
from spangate.gate.thresholds import labels_of
from spangate.stats import bounds


def check(path: Path) -> dict[str, Any]:
    """Raises one error that lists every problem of a bad file."""
    contract = load(path)
    if problems := [*binding.problems(contract), *_unscoped(contract)]:
        # Read again, only so that each problem is raised with its line and column.
        documents.read(path, Contract, lambda _: problems)
    return {
        "contract": contract.name,
        "contract_hash": contract.hash,
        "rules": len(contract.rules),
        "warnings": list(warnings(contract)),
        "gates": [
            {
                "id": gate.name,
                "metric": gate.metric,
                "flawless_tasks_needed": _tasks_needed(contract, gate),
                "in_each": labels_of(gate, contract.metric(gate.metric)),
            }
            for gate in contract.gates
        ],
    }


def _unscoped(contract: Contract) -> Iterator[documents.Problem]:
    """The loader lets these through, so that a contract which is in use goes on working."""
    problem = (
        "may compare one run with another, so its answer depends on which runs are checked together; write scope: "
        "conversation beside it to see one conversation at a time, or scope: run to see each run alone"
    )
    for index, rule in enumerate(contract.rules):
        yield from ((("rules", index, *path), problem) for path in rule.compares_runs())


def warnings(contract: Contract) -> Iterator[str]:
    if not contract.gates and not contract.blockers:
        yield "there is no gate and no blocker, so every release will be inconclusive"
    for check in (each.id.partition(":")[0] for each in contract.accept):
        if check not in CHECKS:
            yield f"accept names {check}, which is no evidence check; {suggest(check, CHECKS)}"
    policy = contract.canary
    if contract.looks_ahead and (policy.exposure.max_duration or math.inf) <= policy.conversation_timeout:
        yield "a canary can reach exposure.max_duration while it waits out conversation_timeout; lower the timeout"
    for gate in contract.gates:
        if gating.is_vacuous(contract, gate):
            yield f"every rate meets the limit of the gate {gate.name}"
    for rule in contract.rules:
        gates = [gate for gate in contract.gates if gating.covers(contract, gate, rule)]
        if rule.severity != "error" or any(gate.where is None for gate in gates):
            continue
        fix = f"gate on rules.{rule.id} or pass_rate, or make it a blocker or a warning"
        if gates:
            yield f"the error rule {rule.id} is gated only where {' or '.join(str(g.where) for g in gates)}; {fix}"
        else:
            yield f"no gate covers the error rule {rule.id}, so a release that breaks it can pass; {fix}"


def _tasks_needed(contract: Contract, gate: Gate) -> int | None:
    """None where no bound decides. Against a baseline, a flawless task is one on which nothing changes."""
    metric, room = contract.metric(gate.metric), gating.room(contract, gate)
    if metric.form == "percentile" and gate.worse_than_baseline is None:
        room = metric.order / 100 if gate.max is None else 1 - metric.order / 100
    if gate.basis == "point" or room is None or not 0 < 1 - room < 1:
        return None
    return bounds.flawless_tasks_needed(1 - room)
