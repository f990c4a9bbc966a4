"""What a gate may know of a judge: its stored verdicts, and its calibration as the stored labels give it now.

No calibration is ever recorded, so none can outlive its rubric, its model or its labels, or come from a file.
"""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl
import pyarrow as pa

from spangate.contract.claim import CLAIM_RATES
from spangate.contract.metrics import Metric
from spangate.contract.model import Contract
from spangate.gate.judged import Calibration
from spangate.judge import calibration, prompt, records
from spangate.judge.calibration import Compared
from spangate.judge.records import Verdicts
from spangate.scoring.batch import Assessment
from spangate.stats.agreement import Agreement, Case
from spangate.store.store import Store


def add(
    store: Store, assessment: Assessment, metrics: Sequence[Metric] = ()
) -> tuple[Assessment, dict[str, Calibration]]:
    """For each judge behind these metrics, or else the gates', adds a column of verdicts and gives its calibration.

    The calibration of a judge of claims is under the name of each metric that counts claims.
    """
    scored, versions, calibrations = assessment.scored, assessment.versions, {}
    metrics = metrics or [scored.contract.metric(gate.metric) for gate in scored.contract.gates]
    for name, column in {metric.judge: metric.name for metric in metrics if metric.judge}.items():
        run_ids = pl.Series(scored.runs["run_id"])
        versions = versions | {table: store[table].snapshot().version for table in ("verdicts", "labels")}
        verdicts = Verdicts(store, prompt.judge_hashes(scored.contract)[name])
        passed = run_ids.replace_strict(verdicts.current(run_ids), default=None, return_dtype=pl.Boolean)
        scored = replace(scored, runs=scored.runs.with_column(column, passed.to_arrow().cast(pa.bool_())))
        calibrations[name] = calibration_of(store, scored.contract, name, verdicts)
    claim = scored.contract.outcome.claim
    if claim and claim.judge and (on_claims := [m.name for m in metrics if m.name in CLAIM_RATES]):
        verdicts = Verdicts(store, prompt.judge_hashes(scored.contract)[claim.judge])
        calibrations |= dict.fromkeys(on_claims, calibration_of(store, scored.contract, claim.judge, verdicts))
    return replace(assessment, scored=scored, versions=versions), calibrations


def calibration_of(store: Store, contract: Contract, judge: str, verdicts: Verdicts) -> Calibration:
    compared, _ = compare(store, judge, verdicts)
    unprompted = Agreement.of(each.case for each in compared if not each.prompted)
    return Calibration(contract.judges[judge].calibration, Agreement.of(each.case for each in compared), unprompted)


def compare(store: Store, judge: str, verdicts: Verdicts) -> tuple[list[Compared], int]:
    """The labelled runs with their verdicts, and how many more were set aside.

    A run that came up for review because of the judge's verdict may count against it, and not for it. Checking only
    the failures that a judge reports would show it to miss none. And a run that it is never shown says nothing of it.
    """
    labels = records.labels_for(store, judge)
    agreed = calibration.consensus(labels.select("run_id", "passed").rows())
    independent = set(labels.filter(~pl.col("prompted"))["run_id"])
    compared, set_aside = [], 0
    tasks: dict[str, tuple[str, str]] = {}
    for transcript in sorted(records.transcripts(store, list(agreed)), key=lambda each: each.run_id):
        run_id, row = transcript.run_id, verdicts.on(transcript) or {}
        if transcript.obstacle or (row.get("passed") == agreed[run_id] and run_id not in independent):
            set_aside += 1
            continue
        # Runs with the same content share one verdict, and so prove no more than one does.
        own = ("task", transcript.task_id) if transcript.task_id else ("content", transcript.hash)
        task = tasks.setdefault(transcript.hash, own)
        case = Case(task, agreed[run_id], row.get("passed"))
        compared.append(Compared(run_id, case, row.get("reason"), prompted=run_id not in independent))
    return compared, set_aside
