"""Run every evidence check, and sort what they find into doubts, warnings and accepted concerns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from spangate.evidence import baseline_checks, eligibility_checks, name_checks, rollout_checks, rule_checks, run_checks
from spangate.evidence.concern import Concern
from spangate.evidence.subject import Subject
from spangate.reports.common import Caveats
from spangate.scoring import unseen_fields

# Each check by its id, which is public: a contract's `accept` names it.
CHECKS: dict[str, Callable[[Subject], Iterator[Concern]]] = {
    "renamed_tool": name_checks.renamed_tool,
    "vanished_tool": name_checks.vanished_tool,
    "unused_tool": name_checks.unused_tool,
    unseen_fields.CHECK: name_checks.unseen_field,
    "misspelt_value": name_checks.misspelt_value,
    "unused_label": name_checks.unused_label,
    "misnamed_check": name_checks.misnamed_check,
    "misnamed_release": name_checks.misnamed_release,
    "no_conversation_id": rule_checks.no_conversation_id,
    "compares_runs": rule_checks.compares_runs,
    "claims_not_found": rule_checks.claims_not_found,
    "claim_never_made": rule_checks.claim_never_made,
    "ungated_rule": rule_checks.ungated_rule,
    "unchecked_rule": rule_checks.unchecked_rule,
    "reused_approval": rule_checks.reused_approval,
    "no_calls": rule_checks.no_calls,
    "untraced_calls": rule_checks.untraced_calls,
    "missing_tasks": baseline_checks.missing_tasks,
    "missing_trials": baseline_checks.missing_trials,
    "missing_slices": baseline_checks.missing_slices,
    "left_out": run_checks.left_out,
    "none_eligible": eligibility_checks.none_eligible,
    "fewer_eligible": eligibility_checks.fewer_eligible,
    "eligible_by_default": eligibility_checks.eligible_by_default,
    "pooled_agents": run_checks.pooled_agents,
    "reused_run_id": run_checks.reused_run_id,
    "sampled": run_checks.sampled,
    "copied_runs": run_checks.copied_runs,
    "bad_clock": run_checks.bad_clock,
    "unread": run_checks.unread,
    "damaged_log": run_checks.damaged_log,
    "stale_runs": run_checks.stale_runs,
    rollout_checks.SAMPLE_RATIO: rollout_checks.sample_ratio,
    rollout_checks.ONE_USER_DECIDES: rollout_checks.one_user_decides,
    "release_gates": rollout_checks.release_gates,
    "backdated_runs": rollout_checks.backdated_runs,
    "uncompared_slices": rollout_checks.uncompared_slices,
    "signal_labels": rollout_checks.signal_labels,
    "no_unit": rollout_checks.no_unit,
    "none_applies": name_checks.none_applies,
}
# These run only when no run counts, and the others only when some do.
_WITHOUT_RUNS = {"none_applies"}


@dataclass(frozen=True)
class Review:
    """Each concern is under its id: the check's, then a colon and what it is about, if it says."""

    doubts: dict[str, Concern] = field(default_factory=dict)
    warnings: dict[str, Concern] = field(default_factory=dict)
    # With the reason that the contract gives.
    accepted: dict[str, tuple[Concern, str]] = field(default_factory=dict)

    def to_json(self) -> Caveats:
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
    found = Review()
    for name, check in CHECKS.items():
        if (name in _WITHOUT_RUNS) == bool(subject.runs):
            continue
        for concern in check(subject):
            id_ = f"{name}:{concern.about}" if concern.about else name
            if because := subject.contract.accepts(name, concern.about):
                found.accepted[id_] = concern, because
            else:
                (found.doubts if strict or concern.level == "doubt" else found.warnings)[id_] = concern
    return found
