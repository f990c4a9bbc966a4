"""What the contracts and the canaries say of one run."""

from typing import Any

from spangate.canary.canary import Canary
from spangate.server.web.formats import moment

Json = dict[str, Any]
_SEVERITIES = ["blocker", "error", "warning"]


def of(report: Json, canaries: list[Canary]) -> Json:
    findings, run_id = _with_aborts(report, canaries), report["run"]["run_id"]
    first, cited = report["first_divergence"], next((each for each in findings if "canary" in each), None)
    violations = (each for each in findings if each["verdict"] == "violated")
    broken: dict[str, Json] = {}
    for each in sorted(violations, key=lambda each: (_SEVERITIES.index(each["severity"]), "canary" not in each)):
        broken.setdefault(each["rule_id"], each)
    return {
        "findings": findings,
        "first_divergence": cited if cited and (first is None or first["severity"] == "warning") else first,
        # Each broken rule once, the gravest first.
        "broken": list(broken.values()),
        # The aborts that cite the run for a rate or a budget, which no rule needs to have flagged.
        "aborts": [
            {"canary": canary.name, "reason": reason.reason}
            for canary in canaries
            for reason in canary.reasons
            if reason.decision == "abort"
            and run_id in reason.example_runs
            and not any(each.get("canary") == canary.name and each["rule_id"] == reason.id for each in findings)
        ],
        "outdated": _is_outdated(report),
        "state": _state(report, findings),
    }


def _with_aborts(report: Json, canaries: list[Canary]) -> list[Json]:
    """A canary judges by its own frozen contract and stores no finding, so its abort may be the only record."""
    findings, run_id = [dict(each) for each in report["findings"]], report["run"]["run_id"]
    for canary in canaries:
        for reason in canary.reasons:
            if reason.decision != "abort" or reason.example_runs[:1] != [run_id] or not reason.span_id:
                continue
            same = [each for each in findings if (each["rule_id"], each["verdict"]) == (reason.id, "violated")]
            if not same:
                # Spans that came after the abort can have moved the step's number.
                step = next((each["step"] for each in report["steps"] if each["span_id"] == reason.span_id), None)
                finding = {"rule_id": reason.id, "verdict": "violated", "severity": "blocker", "reason": reason.reason}
                findings += (same := [finding | {"step": step, "span_id": reason.span_id}])
            same[0]["canary"] = canary.name
    return findings


def _is_outdated(report: Json) -> bool:
    changes = [report["run"]["last_received_at"], *(outcome["received_at"] for outcome in report["outcomes"])]
    return any(moment(score["scored_at"]) < moment(at) for score in report["scores"] for at in changes if at)


def _state(report: Json, findings: list[Json]) -> str:
    """The worst that any contract says, in the words of the lists."""
    scores = [] if _is_outdated(report) else report["scores"]
    signs = {
        "false success": any(score["false_success"] for score in scores),
        "failed": any(score["verified"] is False for score in scores),
        "broke a rule": any(each["verdict"] == "violated" and each["severity"] != "warning" for each in findings),
        "not eligible": scores and not findings and not any(score["eligible"] for score in scores),
        "passed": scores and all(score["passed"] for score in scores),
        "not scored": not report["scores"],
    }
    return next((state for state, holds in signs.items() if holds), "unknown")
