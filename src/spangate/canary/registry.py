"""Every canary, folded from an append-only log of events. Any process may add to the log."""

import json
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count
from typing import Any, Literal, cast

import pyarrow as pa

from spangate.canary import monitoring
from spangate.canary.canary import ANY_RELEASE, Canary, Declaration, MonitorDeclaration
from spangate.contract.model import Contract
from spangate.core import clock
from spangate.core.messages import suggest
from spangate.errors import ConflictError, MalformedError, NotFoundError, UnavailableError
from spangate.evidence.reason import Reason
from spangate.reports.common import Caveats
from spangate.store import ages
from spangate.store.schemas import CANARY_EVENTS
from spangate.store.store import Store

_logger = logging.getLogger(__name__)
_NAME = re.compile(r"\w[\w.:+@-]{0,299}")
# Less than the ten seconds that Argo and Flagger wait for an answer.
_PATIENCE_S = 5.0

Ending = Literal["closed", "aborted"]


@dataclass(frozen=True)
class Event:
    time: datetime
    canary: str
    # declared, weight, promote, abort, closed, alert or resolved; for a monitor of its own, started and stopped
    kind: str
    detail: dict[str, Any]


class Registry:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The first is held while the store is asked. The second never is, and guards `_known` and `_unsaved`.
        self._guard, self._memory = threading.RLock(), threading.RLock()
        self._unanswered_since: float | None = None
        self._known: dict[str, Canary] = {}
        self._events: list[Event] = []
        self._unsaved: list[Event] = []
        self._version = -1
        # Each look at an object store is a round trip, which a feature flag should not pay every time.
        self._fresh_for_s = 0.0 if store.is_local else 0.25
        self._looked_at = -math.inf
        self._erased = 0
        self._caveats: dict[str, Caveats] = {}
        # Called for each event as it becomes known. It must not block.
        self.on_event: Callable[[], None] = lambda: None

    def all(self, hurried: bool = False) -> list[Canary]:
        """The oldest first."""
        with self._guarded(hurried):
            self._refresh()
            return self.last_known()

    def last_known(self) -> list[Canary]:
        """As `all`, without asking the store or waiting for a thread that does."""
        with self._memory:
            return list(self._known.values())

    def events(self, after: int = 0) -> list[Event]:
        with self._guard:
            self._refresh()
            return self._events[after:]

    def get(self, name: str) -> Canary:
        if aborted := self._known_abort(name):
            return aborted
        with self._guarded(hurried=True):
            self._refresh()
            if name not in self._known:
                raise NotFoundError(f"no canary is named {name!r}; declare it before it takes traffic")
            return self._known[name]

    def declare(
        self, name: str, declaration: Declaration, contracts: Mapping[str, Contract], by: str | None = None
    ) -> Canary:
        """Repeating a declaration changes nothing, even if the contract has changed since."""
        with self._writing():
            if known := self._known.get(name):
                _check_repeat(known, declaration)
                return known
            return self._declare(name, declaration, contracts, by)

    def start_monitor(
        self, name: str, given: MonitorDeclaration, contracts: Mapping[str, Contract], by: str | None = None
    ) -> Canary:
        """Repeating this changes nothing. A monitor that was stopped starts anew, with the contract as it is now."""
        declaration = Declaration.model_validate(given.model_dump() | {"release": given.release or ANY_RELEASE})
        with self._writing():
            if (known := self._known.get(name)) and not known.stopped_at:
                _check_repeat(known, declaration, is_monitor=True)
                return known
            return self._declare(name, declaration, contracts, by, "started")

    def monitor(self, name: str) -> Canary:
        monitors = {each.name: each for each in self.all(hurried=True) if each.is_monitor}
        if name not in monitors:
            raise NotFoundError(f"no monitor is named {name!r}; {suggest(name, monitors)}")
        return monitors[name]

    def stop_monitor(self, name: str, by: str | None = None) -> Canary:
        with self._writing():
            if not (known := self.monitor(name)).stopped_at:
                ends = (Event(clock.now(), name, "resolved", _detail([each])) for each in _resolved(known))
                self._append([*ends, Event(clock.now(), name, "stopped", {"by": by})])
            return self._known[name]

    def latest_attempt(self, rollout: str) -> Canary:
        if (known := self.last_known_attempt(rollout)) and self._known_abort(known.name):
            return known
        with self._guarded(hurried=True):
            self._refresh()
            return self.last_known_attempt(rollout) or self.get(rollout)

    def last_known_attempt(self, rollout: str) -> Canary | None:
        with self._memory:
            *made, _ = self._attempts(rollout)
            return self._known[made[-1]] if made else None

    def attempt(
        self, rollout: str, declaration: Declaration, contracts: Mapping[str, Contract], by: str | None = None
    ) -> Canary:
        """A rollout's open canary, or else a new one: NAME, then NAME.attempt-2, and so on."""
        with self._writing():
            *made, following = self._attempts(rollout)
            if made and self._known[made[-1]].is_watched:
                _check_repeat(self._known[made[-1]], declaration)
                return self._known[made[-1]]
            return self._declare(following, declaration, contracts, by)

    def set_weight(self, name: str, weight: float, by: str | None = None) -> Canary:
        if not self.get(name).is_watched:
            raise ConflictError(f"canary {name!r} is over, so its weight cannot change")
        return self._record(name, "weight", {"weight": weight, "by": by}, lambda c: c.weight != weight or not c.weights)

    def note_split(self, name: str) -> None:
        """The feature flag is routing this canary's users, so its default weight is now known to be in force."""
        detail = {"weight": self.get(name).weight, "by": "flag"}
        self._record(name, "weight", detail, lambda canary: canary.is_watched and not canary.weights)

    def note(self, name: str, caveats: Caveats) -> None:
        """A canary's warnings as they stand. Its next decision is recorded with them, whoever makes it."""
        self._caveats[name] = caveats

    def promote(self, name: str, reasons: list[Reason]) -> Canary:
        detail = _detail(reasons) | self._caveats.get(name, {}) | {"by": "spangate"}
        return self._record(name, "promote", detail, lambda c: c.is_watched and c.decision == "hold")

    def close(self, name: str, by: str | None = None) -> Canary:
        return self._record(
            name, "closed", {**self._caveats.get(name, {}), "by": by}, lambda canary: canary.closed_at is None
        )

    def alert(self, name: str, reason: Reason, firing: bool) -> Canary:
        key = (reason.id, reason.slice)
        return self._record(
            name,
            "alert" if firing else "resolved",
            _detail([reason]),
            lambda c: (key in c.alerts) != firing and not c.stopped_at,
        )

    def abort(
        self, name: str, reasons: list[Reason], by: str | None = "spangate", unless: Collection[Ending] = ()
    ) -> Canary:
        """Final. It shows at once even if the disk is full or the store is down; `save` writes it when it can.

        One that has ended in a way that `unless` lists is refused.
        """
        if self._store.is_local or name not in self._known:
            self.get(name)
        with self._memory:
            if self._known[name].is_monitor:
                raise ConflictError(f"{name!r} is a monitor, which has nothing to abort; `monitor stop` ends it")
            ended = "aborted" if self._known[name].decision == "abort" else "closed"
            if not self._known[name].is_watched and ended in unless:
                advice = "; to take its release back, start a new canary of it and abort that" * (ended == "closed")
                raise ConflictError(f"the canary {name!r} is already {ended}, so your abort changed nothing{advice}")
            if self._known[name].decision != "abort":
                _logger.warning("canary %r aborted: %r", name, reasons[0].reason)
                detail = _detail(reasons) | self._caveats.get(name, {}) | {"by": by}
                self._unsaved.append(Event(clock.now(), name, "abort", detail))
                self._apply(self._unsaved[-1])
            aborted = self._known[name]
        try:
            self.save()
        except UnavailableError as error:
            message = f"the abort of {name!r} is not stored yet, and holds only while this process runs: {error}"
            raise UnavailableError(message) from error
        return aborted

    def save(self) -> None:
        if not self._unsaved:
            return
        with self._writing():
            saving = self._unsaved.copy()
            # Another process may have aborted it too, or an earlier try may have got through unanswered.
            stored = {event.canary for event in self._events if event.kind == "abort"}
            if missing := [event for event in saving if event.canary not in stored]:
                self._append(missing)
            with self._memory:
                del self._unsaved[: len(saving)]

    def _known_abort(self, name: str) -> Canary | None:
        """An abort is final, so it is told without waiting for an object store, which may be down."""
        known = self._known.get(name)
        return known if known and known.decision == "abort" and not self._store.is_local else None

    def _attempts(self, rollout: str) -> list[str]:
        """The names of its attempts so far, and of the next."""
        names = []
        for number in count(1):
            names.append(rollout if number == 1 else f"{rollout}.attempt-{number}")
            if names[-1] not in self._known:
                break
        return names

    def _declare(
        self,
        name: str,
        declaration: Declaration,
        contracts: Mapping[str, Contract],
        by: str | None,
        kind: str = "declared",
    ) -> Canary:
        if not _NAME.fullmatch(name):
            raise MalformedError("a name is up to 300 letters, digits and _ . : + @ -")
        if (contract := contracts.get(declaration.contract)) is None:
            hint = suggest(declaration.contract, contracts) if contracts else "start the server with --rules"
            raise NotFoundError(f"no contract is named {declaration.contract!r}; {hint}")
        if declaration.baseline == declaration.release:
            raise MalformedError("a release cannot be its own baseline")
        # A release from before `agent` can still read a declaration that names none.
        declared = declaration.model_dump(mode="json", exclude=None if declaration.agent else {"agent"})
        detail: dict[str, Any] = {"declaration": declared, "contract": contract.to_json(), "by": by}
        detail["states_weight"] = "weight" in declaration.model_fields_set
        self._append([Event(clock.now(), name, kind, detail)])
        return self._known[name]

    def _record(self, name: str, kind: str, detail: dict[str, Any], changes: Callable[[Canary], bool]) -> Canary:
        with self._writing():
            if changes(self.get(name)):
                self._append([Event(clock.now(), name, kind, detail)])
            return self._known[name]

    @contextmanager
    def _guarded(self, hurried: bool) -> Iterator[None]:
        """Requests are hurried. Queued behind a silent object store, they would take all of a server's threads."""
        waited_s = time.monotonic() - since if (since := self._unanswered_since) else 0
        timeout = max(_PATIENCE_S - waited_s, 0) if hurried and not self._store.is_local else -1
        if not self._guard.acquire(timeout=timeout):
            raise UnavailableError(f"the object store has not answered for {max(waited_s, _PATIENCE_S):.0f} s")
        try:
            yield
        finally:
            self._guard.release()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._guarded(hurried=True):
            self._asking()
            with self._store.lock("canaries"):
                self._read()
                yield

    def _asking(self) -> None:
        self._unanswered_since = self._unanswered_since or time.monotonic()

    def _append(self, events: list[Event]) -> None:
        rows = [
            {"time": e.time, "sequence": number, "canary": e.canary, "event": e.kind, "detail": json.dumps(e.detail)}
            for number, e in enumerate(events, len(self._events) + 1)
        ]
        self._asking()
        self._store["canary_events"].append(pa.Table.from_pylist(rows, CANARY_EVENTS))
        self._read()

    def _refresh(self) -> None:
        if time.monotonic() >= self._looked_at + self._fresh_for_s:
            self._read()
            self._looked_at = time.monotonic()

    def _read(self) -> None:
        self._asking()
        table = self._store["canary_events"]
        snapshot = table.snapshot()
        if snapshot.version != self._version:
            if self._version < 0:
                # An older copy of the events would serve a canary that was aborted since.
                behind = [each for each in ages.behind(self._store.tables) if each.table == "canary_events"]
                ages.refuse(self._store.location, behind)
            rows = pa.concat_tables([CANARY_EVENTS.empty_table(), *map(table.read, snapshot.files)])
            reread = (erased := table.mark("erased")) != self._erased
            self._fold(rows, reread)
            # The mark can be from a commit after the snapshot, and so the next call must read again.
            self._erased = -1 if reread and table.snapshot().version != snapshot.version else erased
            self._version = snapshot.version
        self._unanswered_since = None

    def _fold(self, rows: pa.Table, from_the_start: bool) -> None:
        with self._memory:
            if from_the_start:
                self._known, self._events = {}, []
            for row in rows.sort_by("sequence").slice(len(self._events)).to_pylist():
                event = Event(row["time"], row["canary"], row["event"], json.loads(row["detail"]))
                self._apply(event)
                self._events.append(event)
            for event in self._unsaved if from_the_start else ():
                self._apply(event)

    def _apply(self, event: Event) -> None:
        if event.kind in ("declared", "started"):
            declaration, contract = Declaration(**event.detail["declaration"]), Contract(**event.detail["contract"])
            weight, since = declaration.weight, declaration.since or event.time
            stated = event.detail.get("states_weight", weight != Declaration.model_fields["weight"].default)
            weights = ((since, weight),) if stated else ()
            canary = Canary(event.canary, declaration, contract, event.time, weight, weights)
            if event.kind == "started":
                canary = replace(canary, is_monitor=True, closed_at=event.time, weight=0, weights=())
            self._known[event.canary] = canary
        else:
            self._known[event.canary] = _after(self._known[event.canary], event)
        self.on_event()


def _after(canary: Canary, event: Event) -> Canary:
    reasons = [Reason(**reason) for reason in event.detail.get("reasons", ())]
    alerts = {(reason.id, reason.slice): reason for reason in reasons}
    caveats = cast(Caveats, {key: event.detail.get(key, before) for key, before in canary.caveats.items()})
    match event.kind:
        case "weight":
            weight = event.detail["weight"]
            return replace(canary, weight=weight, weights=(*canary.weights, (event.time, weight)))
        case "closed":
            return replace(canary, closed_at=event.time, caveats=canary.caveats if canary.decided_at else caveats)
        case "stopped":
            return replace(canary, stopped_at=event.time)
        case "alert":
            return replace(canary, alerts=canary.alerts | alerts)
        case "resolved":
            return replace(canary, alerts={key: reason for key, reason in canary.alerts.items() if key not in alerts})
        case "promote" | "abort" as decision if canary.decision != "abort":
            return replace(canary, decision=decision, reasons=reasons, caveats=caveats, decided_at=event.time)
    return canary


def _detail(reasons: list[Reason]) -> dict[str, Any]:
    return {"reasons": [reason.to_json() for reason in reasons]}


def _resolved(monitor: Canary) -> list[Reason]:
    return [replace(monitoring.resolved(each), reason="The monitor was stopped.") for each in monitor.alerts.values()]


def _check_repeat(known: Canary, repeat: Declaration, is_monitor: bool = False) -> None:
    kind = "monitor" if known.is_monitor else "canary"
    if known.is_monitor != is_monitor:
        raise ConflictError(f"{known.name!r} is the name of a {kind}; use another name")
    first = known.declaration.model_copy(update={"since": known.since if repeat.since else None})
    for name, value in first:
        if value != getattr(repeat, name):
            raise ConflictError(f"{kind} {known.name!r} is already declared with {name} {value}; use another name")
