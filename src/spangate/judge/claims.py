"""Claims of success as a judge reads them, for a contract with `outcome.claim.judge`."""

from dataclasses import replace

import polars as pl
import pyarrow as pa

from spangate.judge import evidence, prompt, records
from spangate.scoring.batch import Assessment
from spangate.store.store import Store


def with_judged_claims(store: Store, assessment: Assessment) -> Assessment:
    """Fill in `claimed` and `false_success`. They stay unknown without a verdict, or while the judge misses its bar."""
    scored = assessment.scored
    claim = scored.contract.outcome.claim
    if claim is None or claim.judge is None:
        return assessment
    versions = assessment.versions | {table: store[table].snapshot().version for table in ("verdicts", "labels")}
    verdicts = records.Verdicts(store, prompt.judge_hashes(scored.contract)[claim.judge])
    if any(evidence.calibration_of(store, scored.contract, claim.judge, verdicts).shortfalls()):
        return replace(assessment, versions=versions)
    known = pl.DataFrame(scored.runs.select(["run_id", "claimed", "verified"]))
    # An answer that was not recorded could hold the claim that the judge did not see.
    said = {run.run_id: found for run, found in verdicts.on_runs(known["run_id"]) if found or run.has_all_answers}
    claimed = pl.coalesce("claimed", pl.col("run_id").replace_strict(said, default=None, return_dtype=pl.Boolean))
    runs = scored.runs
    for column in known.select(claimed=claimed, false_success=claimed & ~pl.col("verified")):
        runs = runs.with_column(column.name, column.to_arrow().cast(pa.bool_()))
    return replace(assessment, scored=replace(scored, runs=runs), versions=versions)
