"""How far a gate can see, when other receivers may hold data that they have acknowledged and not committed."""

from dataclasses import dataclass, replace

from spangate.canary.canary import Canary
from spangate.core import clock
from spangate.store import receivers
from spangate.store.store import Store


@dataclass(frozen=True)
class View:
    """Times are microseconds. Take a view before reading the tables."""

    # All that other receivers acknowledged before this is in the tables. None if this process is the only one.
    until: int | None = None
    # The last time that a receiver started or recovered.
    listening_since: int = 0
    # The receiver that is furthest behind.
    slowest: str | None = None

    def limit(self, time: int) -> int:
        return time if self.until is None else min(time, self.until)


@dataclass(frozen=True)
class Progress:
    """How far a stage of the pipeline has come. Times are microseconds."""

    # It has dealt with everything that was acknowledged before this.
    until: int
    # How many of the records that this process acknowledged those are.
    records: int = 0
    # The `input_versions` that it has dealt with.
    versions: tuple[int, ...] = ()
    # The builder puts off runs that are still open. This is when the oldest span that no stored run has arrived.
    deferred_since: int | None = None
    # The fingerprint of the config that the runs were built under, or None before the first build.
    config: int | None = None

    @property
    def complete_until(self) -> int:
        return self.until if self.deferred_since is None else min(self.until, self.deferred_since)


def input_versions(store: Store) -> tuple[int, ...]:
    return tuple(store[name].snapshot().version for name in ("spans", "logs", "outcomes"))


class ReceiverWatermarks:
    """`look` belongs to one thread. While it fails, the view stands still."""

    def __init__(
        self, store: Store, own_name: str | None = None, receives: bool = True, retry_wait_s: float = 0
    ) -> None:
        self._store, self._own_name, self._receives = store, own_name, receives
        self._looked_at = clock.now_us()
        self.view = View(None if receives else self._looked_at)
        self._retry_wait = int(retry_wait_s * clock.SECOND)
        # The last time that this process, and that any listed receiver, may have missed a request.
        self.missed_until, self._listed_missed_until = self._looked_at if receives else 0, 0
        self._names: set[str] = set()

    def retries_until(self, canary: Canary) -> int:
        """The time by which senders have retried the canary's spans that were missed, or 0 if none can have been."""
        missed = max(self.missed_until, self._listed_missed_until)
        return missed + self._retry_wait if missed > clock.microseconds(canary.since) else 0

    def look(self) -> None:
        # A receiver lists itself before it acknowledges anything, so one that is not listed yet has nothing older.
        now = clock.now_us()
        try:
            every = receivers.listed(self._store)
        except Exception:
            self.view = replace(self.view, until=self.view.limit(self._looked_at))
            raise
        self._looked_at = now
        # One that has left or was retired has turned its senders away. This is noted before the view moves on.
        before, self._names = self._names, {each.name for each in every}
        missed = (now if before - self._names else 0, *(each.missed_until for each in every))
        self._listed_missed_until = max(self._listed_missed_until, *missed)
        since = max([self.view.listening_since, *(each.listening_since for each in every)])
        others = [each for each in every if each.name != self._own_name]
        if others:
            self.view = View(min(now, others[0].committed_until), since, others[0].name)
        elif self._receives:
            self.view = View(None, since)
        else:
            # With no receiver nothing can arrive, so the passing of time is no evidence of absence.
            self.view = View(self.view.until, since)
