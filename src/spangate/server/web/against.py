"""The filters that list the runs behind a gate's or a canary's reason. No list is better than the wrong one."""

import math
from typing import Any

from spangate.contract.metrics import BUDGETS
from spangate.contract.thresholds import Threshold

Json = dict[str, Any]
# For each metric: the side of its usual limit, the runs that count against it, and those with the unknown ones.
_RATES: dict[str, tuple[str, Json, Json]] = {
    "verified_completion": ("min", {"outcome": "check_failed"}, {"outcome": "not_verified"}),
    "pass_rate": ("min", {"outcome": "failed"}, {"outcome": "not_passed"}),
    "claimed_completion": ("min", {"claimed": "no"}, {"claimed": "not_yes"}),
    "false_success": ("max", {"outcome": "false_success"}, {"outcome": "maybe_false_success"}),
    "false_success_gap": ("max", {"outcome": "false_success"}, {"outcome": "maybe_false_success"}),
    "partial_runs": ("max", {"outcome": "partial"}, {"outcome": "partial"}),
    "missing_outcomes": ("max", {"outcome": "no_outcome"}, {"outcome": "no_outcome"}),
}


def runs(reason: Json, scope: Json, threshold: Threshold | None) -> Json | None:
    """`threshold` is the one that gave the reason. A blocker and an implied gate have none."""
    labels = [*scope["label"], *filter(None, [reason["slice"]])]
    if (threshold and threshold.where) or any(label.startswith("tool=") for label in labels):
        return None
    if (found := _usual(reason)) is None:
        return None
    side, known, with_unknown = found
    if threshold and getattr(threshold, "max" if side == "min" else "min") is not None:
        return None
    return scope | (with_unknown if reason["decision"] == "inconclusive" else known) | {"label": labels}


def _usual(reason: Json) -> tuple[str, Json, Json] | None:
    metric, limit = reason["metric"], reason["limit"]
    if metric.startswith("rules."):
        rule = {"rule": metric.removeprefix("rules.")}
        return "max", rule, rule | {"verdict": "either"}
    name = {"cost": "cost_usd", "duration_s": "duration"}.get(name := metric.rpartition("_p")[0], name)
    if name in BUDGETS and limit is not None:
        if reason["decision"] not in ("fail", "abort", "alert", "inconclusive"):
            return None
        least = math.nextafter(limit, math.inf) if name in ("duration", "cost_usd") else math.floor(limit) + 1
        return "max", {"budget": f"{name}:{least}:"}, {"budget": f"{name}:unknown"}
    return _RATES.get("verified_completion" if metric.startswith(("pass_hat_", "pass_at_")) else metric)
