"""One round of retention and sampling, for `store prune` and for the server's job."""

import errno
import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

from spangate.canary.registry import Registry
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance import freeing, holds
from spangate.maintenance.retention import Retention
from spangate.maintenance.sampling import Sampler
from spangate.maintenance.scorings import Scorings
from spangate.maintenance.settings import RetentionSettings, SamplingSettings
from spangate.store import compaction, result_upkeep, room
from spangate.store.store import Store
from spangate.trajectory import builder

_COUNTS = (
    *("expired_runs", "held_runs", "stray_spans", "stray_logs", "stray_outcomes"),
    *("sampled_runs", "superseded_scores"),
)


class Pruner:
    """With `resumes`, it is one of a series of rounds, and sampling goes on from where the last one stopped."""

    def __init__(
        self,
        store: Store,
        retention: RetentionSettings,
        sampling: SamplingSettings,
        *,
        resumes: bool = False,
        dry_run: bool = False,
    ) -> None:
        self._store, self._canaries, self._dry_run = store, Registry(store), dry_run
        self._retention_settings = retention
        self._retention = Retention(store, retention, dry_run) if retention.enabled else None
        self._sampler = Sampler(store, sampling, resumes, dry_run) if sampling.enabled else None
        self._scorings = Scorings(store, dry_run)
        self._stopping = threading.Event()

    @classmethod
    def if_wanted(
        cls, store: Store, retention: RetentionSettings, sampling: SamplingSettings, contracts: Sequence[Contract]
    ) -> "Pruner | None":
        """For a server, which should not start with settings that it cannot follow."""
        if sampling.enabled:
            _need(contracts)
        return cls(store, retention, sampling, resumes=True) if retention.enabled or sampling.enabled else None

    def prune(self, contracts: Sequence[Contract], now: int | None = None) -> dict[str, int]:
        """Returns how much of each kind went, or would."""
        if self._sampler:
            _need(contracts)
        counts: Counter[str] = Counter()
        steps = self._steps(contracts, now or clock.now_us())
        while not self._stopping.is_set() and (step := next(steps, None)) is not None:
            counts += step
        if not self._dry_run and (counts["expired_runs"] or counts["sampled_runs"]):
            result_upkeep.sweep(self._store)
        return {name: counts[name] for name in _COUNTS}

    def prune_now(self, contracts: Sequence[Contract]) -> tuple[dict[str, int], bool]:
        """With the log taken in. Returns the counts, and whether the disk was so full that no file was kept."""
        store, expired = self._store, 0
        with nullcontext(False) if self._dry_run else freeing.with_room(store) as is_short:
            if is_short:
                # Taking in the log and building runs could use up the room, so these wait until there is more.
                for runs in self._expire_built_runs():
                    expired += runs
                    freeing.delete_replaced(store)
            counts = dict.fromkeys(_COUNTS, 0)
            with room.unless_full("it could not take in all new spans, and pruning stopped short") as attempt:
                store.absorb_log()
                counts = self.prune(contracts)
            if attempt.disk_was_full and self._dry_run:
                expired = sum(self._expire_built_runs())
            elif attempt.disk_was_full and not expired:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), store.location)
            if not (self._dry_run or is_short):
                compaction.vacuum(store)
        return counts | {"expired_runs": counts["expired_runs"] + expired}, is_short

    def stop(self) -> None:
        """End the current round after its current step, and do no more."""
        self._stopping.set()

    def _expire_built_runs(self) -> Iterator[int]:
        if self._retention:
            now, retention = clock.now_us(), Retention(self._store, self._retention_settings, self._dry_run)
            yield from (step["expired_runs"] for step in retention.expire_runs(now, partial(self._holds, now)))

    def _holds(self, now: int) -> list[holds.Hold]:
        return holds.of_canaries(self._canaries.all(), now)

    def _steps(self, contracts: Sequence[Contract], now: int) -> Iterator[Counter[str]]:
        current_holds = partial(self._holds, now)
        builder.catch_up(self._store)
        if self._retention:
            yield from self._retention.apply(now, current_holds)
        if self._sampler:
            yield from self._sampler.apply(now, contracts, current_holds)
        yield from self._scorings.apply({canary.contract.hash for canary in self._canaries.all()})


def _need(contracts: Sequence[Contract]) -> None:
    if not contracts:
        raise SpangateError(
            "sampling needs the contracts that say which runs to keep; add --rules, or unset [sampling]"
        )
