"""Run every evidence check, and sort what they find into doubts, warnings and accepted concerns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from spangate.evidence import rollout_checks
from spangate.evidence.concern import Concern
from spangate.evidence.subject import Subject

# Each check by its id, which is public: a contract's `accept` names it.
CHECKS: dict[str, Callable[[Subject], Iterator[Concern]]] = {**rollout_checks.CHECKS}


@dataclass(frozen=True)
class Review:
    """Each concern is under its id: the check's, then a colon and what it is about, if it says."""

    doubts: dict[str, Concern] = field(default_factory=dict)
    warnings: dict[str, Concern] = field(default_factory=dict)
    # With the reason that the contract gives.
    accepted: dict[str, tuple[Concern, str]] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        """Without the doubts, which a report gives among its reasons."""
        return {
            "warnings": [{"id": id_, "message": each.message} for id_, each in self.warnings.items()],
            "accepted": [
                {"id": id_, "message": each.message, "because": because}
                for id_, (each, because) in self.accepted.items()
            ],
        }


def review(subject: Subject, strict: bool = False) -> Review:
    """With `strict`, every warning is a doubt."""
    reasons = {each.id: each.because for each in subject.contract.accept}
    found = Review()
    for name, check in CHECKS.items():
        for concern in check(subject):
            id_ = f"{name}:{concern.about}" if concern.about else name
            if because := reasons.get(id_) or reasons.get(name):
                found.accepted[id_] = concern, because
            else:
                (found.doubts if strict or concern.level == "doubt" else found.warnings)[id_] = concern
    return found
