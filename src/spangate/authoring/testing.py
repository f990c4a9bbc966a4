"""Compare what a contract makes of some cases with what they expect."""

import json
from collections.abc import Iterator
from typing import Any

from spangate.app.settings import Settings
from spangate.authoring import runner
from spangate.authoring.notation import Case, Expected, Suite
from spangate.authoring.runner import Found, Judged
from spangate.contract.model import Contract


def run(suite: Suite, contract: Contract, settings: Settings) -> dict[str, Any]:
    judged = runner.judge(suite, contract, settings)
    failures = [list(_failures(case, each)) for case, each in zip(suite.cases, judged, strict=True)]
    seen = {(rule_id, found.verdict) for each in judged if each for rule_id, found in each.rules.items()}
    return {
        "contract": contract.name,
        "contract_hash": contract.hash,
        "passed": not any(failures),
        "cases": [
            {"name": case.name, "passed": not failed, "failures": failed}
            for case, failed in zip(suite.cases, failures, strict=True)
        ],
        "never_broken": [rule.id for rule in contract.rules if (rule.id, "violated") not in seen],
        "never_kept": [rule.id for rule in contract.rules if (rule.id, "holds") not in seen],
    }


def _failures(case: Case, judged: Judged | None) -> Iterator[str]:
    if judged is None:
        if case.applies:
            yield "applies_to leaves this run out, so no rule was tried; set the columns it reads under run"
        return
    if not case.applies:
        yield "expected applies_to to leave this run out, and it does not"
        return
    for rule_id, found in judged.rules.items():
        expected = case.expect.get(rule_id)
        if found.crashed:
            yield f"{rule_id}: {found.reason}"
        elif not _meets(found, expected):
            wanted = "holds" if expected is None else _described(expected)
            saying = f" saying {expected.reason!r}" if expected and expected.reason else ""
            yield f"{rule_id}: expected {wanted}{saying}, got {_described(found)}. {found.reason or ''}".rstrip()
    for name, value in case.scores.items():
        if judged.scores[name] is not value:
            yield f"{name}: expected {json.dumps(value)}, got {json.dumps(judged.scores[name])}."


def _meets(found: Found, expected: Expected | None) -> bool:
    if expected is None:
        return found.verdict in ("holds", "skipped")
    return (
        found.verdict == expected.verdict
        and expected.step in (None, found.step)
        and (expected.reason or "") in (found.reason or "")
    )


def _described(finding: Found | Expected) -> str:
    return f"{finding.verdict} at step {finding.step}" if finding.step else finding.verdict
