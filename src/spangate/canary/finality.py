"""When a violation is final: once no span that is yet to come can undo it, or give its run to another release."""

import polars as pl

from spangate.contract.canary import CanaryPolicy
from spangate.contract.model import Contract
from spangate.core.clock import SECOND

_ALL_STEPS_ARRIVED = "evidence = 'complete' AND declared_steps IS NOT NULL"


def columns(contract: Contract) -> dict[str, str]:
    """SQL for the two columns that `wait` reads, over a run and the `revocable` of its findings."""
    # The top span comes last. It can name another release than the resource does, or fail `applies_to`.
    identified = "has_top_span" if contract.applies_to else "has_top_span OR release_on_span"
    return {"identified": f"({identified}) IS true", "revocable": f"revocable AND NOT ({_ALL_STEPS_ARRIVED})"}


def wait(policy: CanaryPolicy) -> pl.Expr:
    """The microseconds without a new span after which a run's violation is final."""
    return pl.when("identified").then(settling(policy)).otherwise(int(policy.max_run_time * SECOND))


def settling(policy: CanaryPolicy) -> pl.Expr:
    """As `wait`, for a run whose release is known."""
    return pl.col("revocable").cast(pl.Int64) * int(policy.settle * SECOND)
