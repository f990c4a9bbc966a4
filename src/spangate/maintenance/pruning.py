"""One round of retention and sampling, for `store prune` and for the server's job."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence

from spangate.canary.registry import Registry
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.errors import SpangateError
from spangate.maintenance import holds
from spangate.maintenance.retention import Retention
from spangate.maintenance.sampling import Sampler
from spangate.maintenance.scorings import Scorings
from spangate.maintenance.settings import RetentionSettings, SamplingSettings
from spangate.store import result_upkeep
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

    def stop(self) -> None:
        """End the current round after its current step, and do no more."""
        self._stopping.set()

    def _steps(self, contracts: Sequence[Contract], now: int) -> Iterator[Counter[str]]:
        def current_holds() -> list[holds.Hold]:
            return holds.of_canaries(self._canaries.all(), now)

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
