"""How far ways of telling a claim agree with model-labelled final answers of tau-bench's airline agent.

    python -m benchmarks.claims TRACES

TRACES is OTLP for the 200 runs in tau-bench's `historical_trajectories/gpt-4o-airline.json`, with run ids like
`tau/gpt-4o/airline/TASK/TRIAL`. An answer is labelled as a claim if it tells the user that a change which they asked
for has been made. An offer, a refusal, a hand-over to a person and a goodbye are not claims.
"""

import argparse
import csv
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from spangate.app import loading, operations
from spangate.contract.claim import Claim
from spangate.ingest import files
from spangate.insight.drafting.draft import SUGGESTED_CLAIM
from spangate.scoring import claims
from spangate.stats.agreement import Agreement, Case
from spangate.store.store import Store

SEED, DRAWN = 11, 60
WAYS = {
    "the claim that `rules init` suggests": Claim.model_validate(SUGGESTED_CLAIM),
    "the word 'successfully'": Claim(answer_matches=r"(?i)\bsuccessfully\b"),
}


def agreements(traces: Path, folder: Path) -> Iterator[tuple[str, Agreement]]:
    store = Store(folder / "store")
    with traces.open("rb") as file:
        loading.ingest(store, files.records(file))
    with operations.connect(store) as db:
        answers = dict(db.execute("SELECT run_id, final_answer FROM runs").fetchall())
    with Path(__file__).with_name("claim_labels.csv").open() as file:
        labels = {row["run_id"]: row["claimed"] == "true" for row in csv.DictReader(file)}
    if len(answers) < DRAWN or random.Random(SEED).sample(sorted(answers), DRAWN) != list(labels):
        raise SystemExit(f"{traces} does not hold the runs that the labelled ones were drawn from")
    for name, claim in WAYS.items():
        yield name, Agreement.of(Case(run, label, claims.made_in(answers[run], claim)) for run, label in labels.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.claims")
    parser.add_argument("traces", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        for way, found in agreements(parser.parse_args().traces, Path(scratch)):
            hits, others = found.true_positives, found.true_negatives
            print(
                f"{way}: agrees on {hits.count + others.count} of {DRAWN}; finds {hits.count} of {hits.of} claims, "
                f"and leaves {others.count} of {others.of} others; kappa {found.kappa:.2f}"
            )
