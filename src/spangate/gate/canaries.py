"""Declared canaries and their decisions, kept as an append-only log of events."""

import json
import threading
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from spangate import clock
from spangate.contract.model import Contract
from spangate.contract.values import Name, Section
from spangate.errors import ConflictError, NotFoundError
from spangate.gate.reason import Reason
from spangate.messages import suggest
from spangate.scoring.scorecard import heading
from spangate.scoring.selection import Selection
from spangate.store.outcomes import Moment
from spangate.store.schemas import CANARY_EVENTS
from spangate.store.store import Store


class Declaration(Section):
    contract: Name
    release: Name
    baseline: Name | None = None
    environment: Name | None = None
    since: Moment | None = None


@dataclass(frozen=True)
class Canary:
    name: str
    declaration: Declaration
    # As it was when the canary was declared.
    contract: Contract
    declared_at: datetime
    decision: str = "hold"
    reasons: list[Reason] = field(default_factory=list)
    decided_at: datetime | None = None

    @property
    def selection(self) -> Selection:
        declared = self.declaration
        return Selection(
            releases=[declared.release], environment=declared.environment, since=declared.since or self.declared_at
        )

    def to_json(self) -> dict[str, Any]:
        holding = Reason("blockers", "hold", "blockers", "No run has broken a blocker rule.")
        return heading(self.contract) | {
            "name": self.name,
            **self.declaration.model_dump(include={"release", "baseline", "environment"}),
            "since": clock.iso(self.declaration.since or self.declared_at),
            "decision": self.decision,
            "decided_at": self.decided_at and clock.iso(self.decided_at),
            "reasons": [reason.to_json() for reason in self.reasons or [holding]],
        }


class Canaries:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._guard = threading.RLock()
        self._known: dict[str, Canary] = {}
        self._unsaved: list[dict[str, Any]] = []
        self._version = -1
        self._sequence = 0

    def all(self) -> list[Canary]:
        with self._guard:
            self._refresh()
            return list(self._known.values())

    def get(self, name: str) -> Canary:
        with self._guard:
            self._refresh()
            if name not in self._known:
                raise NotFoundError(f"no canary is named {name!r}; declare it with PUT /api/canaries/NAME")
            return self._known[name]

    def declare(self, name: str, declaration: Declaration, contracts: dict[str, Contract]) -> Canary:
        """Repeating a declaration changes nothing, even if the contract has changed since."""
        with self._guard, self._store.lock("canaries"):
            self._refresh()
            if known := self._known.get(name):
                _check_repeat(known, declaration)
                return known
            if declaration.contract not in contracts:
                hint = suggest(declaration.contract, contracts) if contracts else "start the server with --rules"
                raise NotFoundError(f"no contract is named {declaration.contract!r}; {hint}")
            contract = contracts[declaration.contract]
            detail = {"declaration": declaration.model_dump(mode="json"), "contract": contract.to_json()}
            self._append([_event(name, "declared", detail)])
            return self._known[name]

    def abort(self, name: str, reasons: list[Reason]) -> None:
        """Final. It shows at once even if the disk is full; `save` then writes it when it can."""
        with self._guard:
            if self.get(name).decision != "abort":
                self._unsaved.append(_event(name, "abort", {"reasons": [reason.to_json() for reason in reasons]}))
                self._apply(self._unsaved[-1])
            self.save()

    def save(self) -> None:
        with self._guard:
            if self._unsaved:
                with self._store.lock("canaries"):
                    self._refresh()
                    self._append(self._unsaved)
                self._unsaved = []

    def _append(self, events: list[dict[str, Any]]) -> None:
        numbered = [event | {"sequence": number} for number, event in enumerate(events, self._sequence + 1)]
        self._store["canary_events"].append(pa.Table.from_pylist(numbered, CANARY_EVENTS))
        self._refresh()

    def _refresh(self) -> None:
        table = self._store["canary_events"]
        snapshot = table.snapshot()
        if snapshot.version == self._version:
            return
        events = pa.concat_tables([CANARY_EVENTS.empty_table(), *map(table.read, snapshot.files)])
        for event in events.sort_by("sequence").slice(self._sequence).to_pylist():
            self._apply(event)
        self._version, self._sequence = snapshot.version, events.num_rows

    def _apply(self, event: dict[str, Any]) -> None:
        name, detail = event["canary"], json.loads(event["detail"])
        if event["event"] == "declared":
            declaration, contract = Declaration(**detail["declaration"]), Contract(**detail["contract"])
            self._known[name] = Canary(name, declaration, contract, event["time"])
        elif self._known[name].decision != "abort":
            reasons = [Reason(**reason) for reason in detail["reasons"]]
            self._known[name] = replace(
                self._known[name], decision=event["event"], reasons=reasons, decided_at=event["time"]
            )


def _event(name: str, event: str, detail: dict[str, Any]) -> dict[str, Any]:
    return {"time": clock.now(), "canary": name, "event": event, "detail": json.dumps(detail)}


def _check_repeat(known: Canary, repeat: Declaration) -> None:
    first = known.declaration.model_copy(update={"since": known.selection.since if repeat.since else None})
    for name, value in first:
        if value != getattr(repeat, name):
            raise ConflictError(f"canary {known.name!r} is already declared with {name} {value}; use another name")
