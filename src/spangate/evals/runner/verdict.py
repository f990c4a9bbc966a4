"""The gate on one evaluation's runs, with the reasons that only the runner knows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from spangate.app import endpoints
from spangate.app.backend import Backend
from spangate.app.operations import GateRequest, ScoreRequest
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.messages import count
from spangate.evals.runner.audit import Result
from spangate.evals.runner.plan import Plan
from spangate.evals.setfile import SET_LABEL
from spangate.evidence.reason import Reason
from spangate.gate import trials
from spangate.gate.baseline import DEFAULT_MARGIN, implied_gates
from spangate.gate.trials import AGAIN, Ended
from spangate.reports.common import Row
from spangate.reports.gate import GateReport
from spangate.reports.score import RunListing
from spangate.scoring.selection import Selection


def sift(backend: Backend, results: Sequence[Result], cut_short: Sequence[Result]) -> tuple[list[Result], list[str]]:
    """The runs that count, and the ids of those that do not. A repeat never clears what a first attempt showed."""
    passed = _passed(backend, cut_short)
    dropped = [
        each.slot.run_id
        for each in cut_short
        if each.entry.ending == "interrupted" and passed.get(each.slot.run_id) is not False
    ]
    return [each for each in (*results, *cut_short) if each.slot.run_id not in dropped], dropped


def decide(
    backend: Backend,
    results: Sequence[Result],
    dropped: Sequence[str],
    baseline: str | None,
    every_run: bool,
    strict: bool = False,
    overview: bool = False,
) -> GateReport:
    """With `every_run`, each run must pass, as otherwise only those of captured tasks must."""
    plan, evaluations = results[0].slot.plan, [results[0].slot.evaluation]
    for earlier in _latest_of(backend, plan, baseline) if baseline else []:
        evaluations, dropped = [*evaluations, earlier["evaluation"]], [*dropped, *earlier["repeated"]]
    groups = _by_contract(results, compares=baseline is not None)
    broken = [plan.file.contract_of(each.slot.task) for each in results if each.entry.ending != "finished"]
    ended = _ended(results)
    own = [trials.finished(ended, all(map(trials.limits_partial_runs, broken))), trials.responses(ended)]
    if required := [each for each in results if every_run or each.slot.task.incident]:
        name = "every_run" if every_run else "regressions"
        own.append(trials.all_pass(name, _ended(required), _passed(backend, required)))
    others: list[Reason] = []
    reports = []
    for number, (contract, group) in enumerate(groups, 1):
        request = GateRequest(
            contract=contract,
            selection=_selection(evaluations, group if len(groups) > 1 else [], dropped),
            release=plan.release,
            baseline=baseline,
            strict=strict,
            subset=plan.is_subset,
            overview=overview and number == len(groups),
            also=[*own, *others] if number == len(groups) else own,
        )
        report = _gate(backend, request, len(group))
        theirs = [each for each in report["gates"] if each not in [reason.to_json() for reason in request.also]]
        others += [replace(Reason(**each), id=f"{contract.name}/{each['id']}") for each in theirs]
        reports.append(report)
    return _merged(reports) | {"runs": len(results)}


def _merged(reports: Sequence[GateReport]) -> GateReport:
    """The last report, with what the others warn of and examined under their contracts' names."""
    *others, report = reports
    for other in others:
        name = other["contract"]
        report["warnings"] += [each | {"id": f"{name}/{each['id']}"} for each in other["warnings"]]
        report["accepted"] += [each | {"id": f"{name}/{each['id']}"} for each in other["accepted"]]
        report["coverage"] |= {f"{name}/{rule}": counts for rule, counts in other["coverage"].items()}
    # The filter that picks out this evaluation is none of the user's, and leaves out nothing of it.
    return report | {"left_out": [each for each in report["left_out"] if each["why"] != "--where"]}


def _gate(backend: Backend, request: GateRequest, runs: int) -> GateReport:
    report = backend.call(endpoints.GATE, request)
    if report["runs"] == runs:
        return report
    # Asked again, since a canary goes by the last decision that was recorded.
    sentence = f"The store holds {count(report['runs'], 'run')} for {count(runs, 'trial')}; see `spangate doctor`."
    also = [*request.also, Reason("denominator", "inconclusive", "denominator", sentence)]
    return backend.call(endpoints.GATE, request.model_copy(update={"also": also}))


def _by_contract(results: Sequence[Result], compares: bool = False) -> list[tuple[Contract, list[Result]]]:
    """The set's own comes last, and heads the report."""
    plan = results[0].slot.plan
    contracts = {contract.hash: contract for contract in plan.file.contracts.values()}
    groups: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        groups[plan.file.contract_of(result.slot.task).hash].append(result)
    return [
        (_for_subset(contract, compares) if plan.is_subset else contract, groups[key])
        for key, contract in reversed(contracts.items())
        if key in groups
    ]


def _for_subset(contract: Contract, compares: bool) -> Contract:
    """A few tasks can clear no bound. It is another contract, so that its pass releases no canary."""
    implied = implied_gates(contract, DEFAULT_MARGIN) if compares else []
    gates = [gate.model_copy(update={"basis": "point"}) for gate in (*contract.gates, *implied)]
    changed = contract.model_copy(update={"gates": gates, "version": f"{contract.version or ''} (subset)".strip()})
    return Contract.model_validate(changed.to_json())


def _selection(evaluations: Sequence[str], tasks_of: Sequence[Result], dropped: Sequence[str] = ()) -> Selection:
    """An agent that is killed never sends the span that names it, so applies_to would drop just the worst runs."""
    tests = {
        "split_part(run_id, '/', 1) IN": evaluations,
        "task_id IN": sorted({each.slot.task.id for each in tasks_of}),
        "run_id NOT IN": dropped,
    }
    where = " AND ".join(f"{test} ({', '.join(map(duck.literal, among))})" for test, among in tests.items() if among)
    return Selection(where=where, all_apply=True)


def _latest_of(backend: Backend, plan: Plan, release: str) -> list[Row]:
    """The baseline's latest evaluation among those that share the most tasks with this one."""
    query = f"""
        SELECT
            split_part(run_id, '/', 1) AS evaluation,
            coalesce(list(left(run_id, -{len(AGAIN)})) FILTER (ends_with(run_id, '{AGAIN}')), []) AS repeated
        FROM runs
        WHERE release = {duck.literal(release)}
            AND labels[{duck.literal(SET_LABEL)}] = {duck.literal(plan.file.scenarios.name)}
            AND task_id IN ({", ".join(duck.literal(task.id) for task in plan.tasks)})
        GROUP BY ALL ORDER BY count(DISTINCT task_id) DESC, min(start_time) DESC LIMIT 1
    """
    found: list[Row] = backend.sql(query).read_all().to_pylist()
    return found


def _ended(results: Sequence[Result]) -> list[Ended]:
    return [
        Ended(each.slot.run_id, each.slot.terms, each.entry.ending, each.entry.detail, each.entry.response)
        for each in results
    ]


def _passed(backend: Backend, results: Sequence[Result]) -> dict[str, bool | None]:
    """Whether each run is verified and breaks no rule."""
    passed: dict[str, bool | None] = {}
    for contract, group in _by_contract(results) if results else []:
        selection = _selection([group[0].slot.evaluation], group)
        listed = backend.call(
            endpoints.SCORE, ScoreRequest(contract=contract, selection=selection, list_runs="pass_rate")
        )
        passed |= {run["run_id"]: cast(bool | None, run["value"]) for run in cast(RunListing, listed)["runs"]}
    return passed
