"""A gate's report made ready to draw, for the release page and for the file that `gate` writes."""

import math
from datetime import datetime
from typing import Any

from spangate import clock
from spangate.contract.metrics import BUDGETS
from spangate.contract.model import Contract
from spangate.operations import GateRequest
from spangate.web import drawing, rendering

Json = dict[str, Any]
# The filters that list the runs which count against a metric.
_AGAINST: dict[str, Json] = {
    "verified_completion": {"outcome": "check_failed"},
    "pass_rate": {"outcome": "failed"},
    "false_success": {"outcome": "false_success"},
    "false_success_gap": {"outcome": "false_success"},
    "claimed_completion": {"claimed": "no"},
    "partial_runs": {"outcome": "partial"},
    "missing_outcomes": {"outcome": "no_outcome"},
}


def document(request: GateRequest, report: Json, overview: Json) -> str:
    """One file that needs no server and no other file."""
    severities = {rule.id: rule.severity for rule in request.contract.rules}
    return rendering.render(
        "release_file.html", gate=drawn(request, report, clock.now()), overview=overview, severities=severities
    )


def drawn(request: GateRequest, report: Json, time: datetime) -> Json:
    chosen = request.selection
    scope = {
        "release": request.release,
        "contract": request.contract.name,
        "label": [f"environment={chosen.environment}"] if chosen.environment else [],
        "since": chosen.since and clock.iso(chosen.since),
        "until": clock.iso(min(chosen.until or time, time)),
    }
    # The list of runs cannot filter by SQL, so it would not show the runs that such a gate counted.
    listable = chosen.where is None
    gates = [
        reason | {"gauge": _gauge(request.contract, reason), "runs": runs_against(reason, scope) if listable else None}
        for reason in report["gates"]
    ]
    selection = chosen.model_dump(
        mode="json", exclude_defaults=True, include={"environment", "since", "until", "where"}
    )
    return report | {"gates": gates, "time": time, "scope": scope, "listable": listable, "selection": selection}


def runs_against(reason: Json, scope: Json) -> Json | None:
    """The filters for the runs behind a reason, where stored scores can tell them."""
    metric, labels = reason["metric"], [*scope["label"], *filter(None, [reason["slice"]])]
    number = {"cost": "cost_usd", "duration_s": "duration"}.get(name := metric.rpartition("_p")[0], name)
    if any(label.startswith("tool=") for label in labels):
        return None
    if metric.startswith("rules."):
        unknown = reason["decision"] == "inconclusive" and not reason["value"]
        own: Json | None = {"rule": metric.removeprefix("rules."), "verdict": "unknown" if unknown else None}
    elif number in BUDGETS and reason["limit"] is not None and (reason["value"] or 0) > reason["limit"]:
        least = reason["limit"] if number in ("duration", "cost_usd") else math.floor(reason["limit"]) + 1
        own = {"budget": f"{number}:{least}:"}
    else:
        own = _AGAINST.get("verified_completion" if metric.startswith(("pass_hat_", "pass_at_")) else metric)
    return own and scope | own | {"label": labels}


def _gauge(contract: Contract, reason: Json) -> Json | None:
    if reason["value"] is None or reason["limit"] is None:
        return None
    try:
        metric = contract.metric(reason["metric"])
    except ValueError:
        # An evaluation adds reasons of its own, which are about no metric of the contract.
        return None
    gate = next((gate for gate in contract.gates if (gate.name, gate.metric) == (reason["id"], metric.name)), None)
    unit, side = metric.unit, "min" if gate and gate.min is not None else "max"
    # The comparison that naming a baseline implies is not among the contract's gates.
    if gate.worse_than_baseline if gate else (reason["id"], metric.name) == ("baseline", "verified_completion"):
        unit, side = unit if metric.form == "percentile" else "points", "min" if metric.higher_is_better else "max"
    # A limit of zero is about these runs alone, and no bound takes part.
    exact = unit == "rate" and reason["limit"] == (1 if side == "min" else 0)
    return drawing.gauge(reason["value"], None if exact else reason["bound"], reason["limit"], unit, side)
