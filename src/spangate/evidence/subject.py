"""What the evidence checks look at."""

from dataclasses import dataclass

from spangate.contract.model import Contract
from spangate.evidence.rollout_facts import RolloutFacts
from spangate.scoring.sample import Sample


@dataclass(frozen=True)
class Subject:
    """One release under one contract, as a gate, a canary or the doctor sees it."""

    contract: Contract
    release: str
    # The scored runs that count for the release, and for its baseline if it has one.
    runs: Sample
    baseline: Sample | None = None
    # Set for a canary only.
    rollout: RolloutFacts | None = None
