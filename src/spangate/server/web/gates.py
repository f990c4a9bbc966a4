"""A gate's report made ready to draw, for the release page and for the file that `gate` writes."""

from datetime import datetime
from typing import Any

from spangate.app.operations import GateRequest
from spangate.contract.model import Contract
from spangate.contract.thresholds import Gate
from spangate.core import clock
from spangate.reports.gate import GateReport
from spangate.server.web import against, drawing, rendering, rule_words

Json = dict[str, Any]
# The comparison that naming a baseline implies is not among the contract's gates.
_IMPLIED = ("baseline", "verified_completion")


def document(request: GateRequest, report: GateReport, overview: Json) -> str:
    """One file that needs no server and no other file."""
    severities = {rule.id: rule.severity for rule in request.contract.rules}
    return rendering.render(
        "release_file.html",
        gate=drawn(request, report, clock.now()),
        overview=overview,
        severities=severities,
        requires_outcome=bool(request.contract.outcome.required_anywhere),
        contract=request.contract,
        rules=[rule_words.stated(rule) for rule in request.contract.rules],
    )


def drawn(request: GateRequest, report: GateReport, time: datetime) -> Json:
    chosen = request.selection
    scope = {
        "release": request.release,
        "contract": request.contract.name,
        "label": [f"{name}={value}" for name in ("agent", "environment") if (value := getattr(chosen, name))],
        "since": chosen.since and clock.iso(chosen.since),
        "until": chosen.until and clock.iso(chosen.until),
        "received_by": clock.iso(time),
    }
    # The list of runs cannot filter by SQL, so it would not show the runs that such a gate counted.
    listable = chosen.where is None
    gates = [
        _with_drawing(request.contract, dict(reason), scope if listable else None, request.baseline)
        for reason in report["gates"]
    ]
    selection = chosen.model_dump(
        mode="json", exclude_defaults=True, include={"agent", "environment", "since", "until", "where"}
    )
    return {**report, "gates": gates, "time": time, "scope": scope, "listable": listable, "selection": selection}


def _with_drawing(contract: Contract, reason: Json, scope: Json | None, baseline: str | None) -> Json:
    gate = next((each for each in contract.gates if (each.name, each.metric) == (reason["id"], reason["metric"])), None)
    compares = bool(gate.worse_than_baseline) if gate else (reason["id"], reason["metric"]) == _IMPLIED
    runs = scope and against.runs(reason, scope | {"tasks_of": baseline} if compares else scope, gate)
    return reason | {"gauge": _gauge(contract, reason, gate, compares), "runs": runs}


def _gauge(contract: Contract, reason: Json, gate: Gate | None, compares: bool) -> Json | None:
    if reason["value"] is None or reason["limit"] is None:
        return None
    try:
        metric = contract.metric(reason["metric"])
    except ValueError:
        # An evaluation adds reasons of its own, which are about no metric of the contract.
        return None
    unit, side = metric.unit, "min" if gate and gate.min is not None else "max"
    if compares:
        unit, side = unit if metric.is_number else "points", "min" if metric.higher_is_better else "max"
    # A limit of zero is about these runs alone, and no bound takes part.
    exact = unit == "rate" and reason["limit"] == (1 if side == "min" else 0)
    return drawing.gauge(reason["value"], None if exact else reason["bound"], reason["limit"], unit, side)
