"""What must wait while senders may be retrying. They back off for each batch apart, so a run's spans come far apart."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from spangate.canary.decision import Ruling
from spangate.canary.signals import Signal
from spangate.core import clock
from spangate.evidence.reason import Reason

_ABOUT_ABSENCE = ("trace_loss", "missing_outcomes", "silence", "max_exposure")


def may_be_undone(reason: Reason, observations: pl.DataFrame, signals: Sequence[Signal]) -> bool:
    """Whether spans that have yet to come could take away this reason to abort or to alert."""
    if metric := next((signal.metric for signal in signals if signal.id == reason.id), None):
        return metric.category == "evidence" or (metric.reads_findings and observations["revocable"].any())
    if len(broken := observations.filter(broken_blocker=reason.id)):
        return (broken["revocable"] | ~broken["identified"]).all()
    return reason.id in _ABOUT_ABSENCE


def held(ruling: Ruling, observations: pl.DataFrame, signals: Sequence[Signal], until: int) -> Ruling:
    """Hold a promotion, and an abort that rests only on what has not arrived."""
    sentence = (
        f"The decision to {ruling.decision} waits until {clock.iso(clock.moment(until).replace(microsecond=0))}: "
        "a receiver restarted or refused requests, and senders may still be retrying."
    )
    waiting = Reason("retries", "hold", "retries", sentence)
    if ruling.decision == "promote":
        return ruling.held([waiting])
    causes = [reason for reason in ruling.reasons if reason.decision == "abort"]
    if not all(may_be_undone(reason, observations, signals) for reason in causes):
        return ruling
    return replace(ruling, decision="hold", reasons=[waiting, *(replace(r, decision="hold") for r in ruling.reasons)])
