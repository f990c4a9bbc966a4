"""`judge run`: which runs each judge is asked about, in what order, and what came of it."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.errors import SpangateError
from spangate.judge import evidence, records, risk
from spangate.judge.asking import Asking, Progress
from spangate.judge.client import Client
from spangate.judge.settings import JudgeSettings
from spangate.scoring import agents, batch, scorecard
from spangate.scoring.batch import Assessment
from spangate.scoring.sample import Sample
from spangate.scoring.selection import Selection
from spangate.store.store import Store
from spangate.trajectory.build_config import Price
from spangate.trajectory.prices import price_of


def run(
    store: Store,
    contract: Contract,
    names: Sequence[str],
    selection: Selection,
    settings: JudgeSettings,
    prices: dict[str, Price],
    progress: Progress = lambda *_: None,
) -> dict[str, Any]:
    priced = {name: price_of(contract.judges[name].model, prices) for name in names}
    unpriced = [contract.judges[name].model for name, price in priced.items() if price is None]
    if unpriced and settings.max_cost_usd is not None:
        raise SpangateError(f"a cap in dollars needs a price for {unpriced[0]!r}; add it under [prices]")
    if not store.writable:
        raise SpangateError(f"{store.location} is read-only, so the verdicts could not be kept")
    # Two at once would pay twice for each run.
    with closing(Client(settings)) as client, store.lock("judge"):
        assessment = batch.assess(store, contract, selection)
        ranked, judges = _ranked(store, assessment), {}
        for name in names:
            asking = Asking(store, contract, name, client, priced[name])
            done = asking.about(_wanted(store, assessment, ranked, name), settings.concurrency, progress)
            # Asking takes long, and runs may have changed or been erased meanwhile.
            assessment = batch.assess(store, contract, selection)
            judges[name] = done | _figures(store, assessment, name)
    spent = {"tokens": client.budget.spent.tokens, "cost_usd": None if unpriced else client.budget.spent.cost_usd}
    return scorecard.heading(contract) | {"judges": judges, "spent": spent, "stopped": client.stopped}


def _ranked(store: Store, assessment: Assessment) -> pl.DataFrame:
    contract, runs, steps = assessment.scored.contract, store["runs"], store["steps"]
    outlines = [risk.outline(contract, runs.schema.empty_table(), steps.schema.empty_table())]
    outlines += [
        risk.outline(contract, runs.read(name, risk.RUN_COLUMNS), steps.read(name, risk.STEP_COLUMNS))
        for name in runs.snapshot().files
    ]
    no_verdicts, no_labels = (
        records.latest_verdicts(store, [], {}),
        records.standing(store["labels"].schema.empty_table()),
    )
    scored = assessment.scored.runs.select(risk.SCORED_COLUMNS)
    return risk.rank(scored, pa.concat_tables(outlines), no_verdicts, no_labels)


def _wanted(store: Store, assessment: Assessment, ranked: pl.DataFrame, name: str) -> list[str]:
    """The labelled runs, which calibrate it; then the sample that a gate reads; then as many risky others."""
    metric = assessment.scored.contract.metric(f"judges.{name}")
    sampled = Sample.of(assessment.scored.runs).where(metric.among).select(run_id="run_id")["run_id"]
    is_sampled = pl.col("run_id").is_in(sampled.implode())
    others = ranked.filter(~is_sampled, pl.col("risk") > 0).head(len(sampled))
    tiers = (records.labels_for(store, name), ranked.filter(is_sampled), others)
    return list(dict.fromkeys(run_id for tier in tiers for run_id in tier["run_id"]))


def _figures(store: Store, assessment: Assessment, name: str) -> dict[str, Any]:
    metric = assessment.scored.contract.metric(f"judges.{name}")
    judged, calibrations = evidence.add(store, assessment, [metric])
    everything = Sample.of(judged.scored.runs)

    def of_releases(runs: Sample) -> dict[str, Any]:
        return {"releases": {release: part.rate(metric).to_json() for release, part in runs.by("release")}}

    return {
        "agents": {agent: of_releases(own) for agent, own in agents.split(everything)},
        **of_releases(everything),
        "shortfalls": list(calibrations[name].shortfalls()),
    }
