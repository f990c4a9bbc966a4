"""A judge's verdicts against labels. Pure, and light enough to run on two files without a store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spangate.contract.model import Contract
from spangate.gate.judged import Calibration
from spangate.judge.label_files import Label
from spangate.scoring.scorecard import SCHEMA_VERSION
from spangate.stats.agreement import Agreement, Case


@dataclass(frozen=True)
class Compared:
    run_id: str
    case: Case
    reason: str | None = None
    # Whether the run was labelled only because of the judge's verdict.
    prompted: bool = False


def consensus(labels: Sequence[tuple[str, bool | None]]) -> dict[str, bool]:
    """By run. Where reviewers differ a failure wins, as it does among outcomes."""
    agreed: dict[str, bool] = {}
    for run_id, passed in labels:
        if passed is not None:
            agreed[run_id] = agreed.get(run_id, True) and passed
    return agreed


def of_files(labels: Sequence[Label], verdicts: Sequence[Label]) -> list[Compared]:
    said = {verdict.run_id: verdict.passed for verdict in verdicts}
    agreed = consensus([(label.run_id, label.passed) for label in labels])
    return [Compared(run_id, Case(run_id, label, said.get(run_id))) for run_id, label in agreed.items()]


def report(compared: Sequence[Compared], contract: Contract | None = None, judge: str | None = None) -> dict[str, Any]:
    bar = contract.judges[judge].calibration if contract and judge else None
    agreement = Agreement.of(each.case for each in compared)
    shortfalls = None if bar is None else list(Calibration(bar, agreement).shortfalls())
    return {
        "schema_version": SCHEMA_VERSION,
        "contract_hash": contract.hash if contract else None,
        "judge": judge,
        "labelled_runs": len(compared),
        "kappa": agreement.kappa,
        "true_positive_rate": agreement.true_positives.to_json(),
        "true_negative_rate": agreement.true_negatives.to_json(),
        "meets_bar": None if shortfalls is None else not shortfalls,
        "shortfalls": shortfalls or [],
        "disagreements": [
            {"run_id": each.run_id, "label": each.case.label, "verdict": each.case.verdict, "reason": each.reason}
            for each in sorted(compared, key=lambda each: each.run_id)
            if each.case.verdict not in (None, each.case.label)
        ],
    }
