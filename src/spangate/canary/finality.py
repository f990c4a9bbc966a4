"""When a violation is final: once no span that is yet to come can undo it, or give its run to another release."""

import polars as pl

from spangate.contract.canary import CanaryPolicy
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.clock import SECOND

_ALL_STEPS_ARRIVED = "evidence = 'complete' AND declared_steps IS NOT NULL"


def columns(contract: Contract) -> dict[str, str]:
    """SQL for the two columns that `wait` reads, over a run and the `revocable` of its findings."""
    # The top span comes last. It can name another release than the resource does, or fail `applies_to`.
    identified = "has_top_span" if contract.applies_to else "has_top_span OR release_on_span"
    revocable = f"revocable AND NOT ({_ALL_STEPS_ARRIVED})"
    if contract.looks_ahead:
        revocable = f"({revocable}) OR (revocable AND open_since NOTNULL)"
    return {"identified": f"({identified}) IS true", "revocable": revocable}


def obligation_columns(contract: Contract) -> dict[str, str]:
    """SQL over a scored run for what `is_open` and `blocker_is_open` read. Most contracts need none."""
    ahead = ", ".join(duck.literal(rule.id) for rule in contract.rules if rule.kind.looks_ahead)
    return (
        {"open_since": "open_since", "blocker_looks_ahead": f"(broken_blocker IN ({ahead})) IS true"} if ahead else {}
    )


def is_open(observations: pl.DataFrame, policy: CanaryPolicy, now: int) -> pl.Expr:
    """Whether a later turn of a run's conversation may yet undo one of its findings."""
    if "open_since" not in observations.columns:
        return pl.lit(False)
    return (pl.col("open_since") > now - int(policy.conversation_timeout * SECOND)).fill_null(False)


def blocker_is_open(observations: pl.DataFrame, policy: CanaryPolicy, now: int) -> pl.Expr:
    """Whether that goes for its `broken_blocker`."""
    if "open_since" not in observations.columns:
        return pl.lit(False)
    return is_open(observations, policy, now) & pl.col("blocker_looks_ahead")


def wait(policy: CanaryPolicy) -> pl.Expr:
    """The microseconds without a new span after which a run's violation is final."""
    return pl.when("identified").then(settling(policy)).otherwise(int(policy.max_run_time * SECOND))


def settling(policy: CanaryPolicy) -> pl.Expr:
    """As `wait`, for a run whose release is known."""
    return pl.col("revocable").cast(pl.Int64) * int(policy.settle * SECOND)
