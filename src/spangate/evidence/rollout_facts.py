"""What a canary knows of its rollout beyond its scored runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RolloutFacts:
    pass
