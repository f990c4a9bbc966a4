"""What a reader without a server needs beside a release's figures: whose runs they are, and a few in full."""

from typing import Any

from spangate.scoring import run_report
from spangate.scoring.sample import Sample
from spangate.store.store import Store

Json = dict[str, Any]
# The kinds of run to show, and how many of each at most.
_KINDS = {
    "false success": ("false_success", 2),
    "failed": ("NOT verified AND claimed IS NOT true", 1),
    "verified": ("verified", 1),
}
_LONGEST_TEXT, _MOST_CHECKS = 2000, 10


def of_release(store: Store, sample: Sample) -> Json:
    examples = [
        _example(store, run_id) | {"state": state, "claimed": claimed}
        for state, (condition, most) in _KINDS.items()
        for run_id, claimed in sample.where(condition).select(id="run_id", claimed="claimed").sort("id")[:most].rows()
    ]
    return {"agents": list(sample.counts("agent")), "examples": examples}


def _example(store: Store, run_id: str) -> Json:
    report = run_report.describe(store, run_id)
    checks = sorted(report["outcomes"], key=lambda check: check["passed"] is not False)[:_MOST_CHECKS]
    return {
        "run_id": run_id,
        "task_id": report["run"]["task_id"],
        "answer": _cut(report["run"]["final_answer"]),
        "checks": [
            {"passed": check["passed"], **{key: _cut(check[key]) for key in ("check_name", "expected", "observed")}}
            for check in checks
        ],
    }


def _cut(text: str | None) -> str | None:
    return text if text is None or len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
