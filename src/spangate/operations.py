"""What the commands do to a store. The command line and the HTTP API are both thin edges over this."""

import os
from typing import Any

from pydantic import Field

from spangate import doctor, duck, settings
from spangate.contract.model import Contract
from spangate.contract.values import Section
from spangate.gate import release as release_gate
from spangate.scoring import batch, run_report, scorecard
from spangate.scoring.scored import record
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store import views
from spangate.store.store import Store
from spangate.trajectory import builder

Json = dict[str, Any]


class _Request(Section):
    contract: Contract
    selection: Selection = EVERYTHING

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)


class ScoreRequest(_Request):
    by: list[str] = Field(default_factory=list)


class GateRequest(_Request):
    release: str


def open_store(location: str | os.PathLike[str]) -> Store:
    """A store under the user's settings."""
    chosen = settings.load()
    store = Store(location, chosen.redaction)
    if chosen.recipe is not None and store.writable:
        builder.adopt(store, chosen.recipe)
    return store


def connect(store: Store) -> duck.Connection:
    """A new database with the store's views, as they are now."""
    db = duck.connect()
    views.define_pseudonym(db, store)
    attach(db, store)
    return db


def refresh(store: Store) -> None:
    """Bring the tables up to everything acknowledged so far. A read-only store is read as it is."""
    if store.writable:
        store.absorb_log()
        builder.catch_up(store)


def attach(db: duck.Connection, store: Store) -> None:
    refresh(store)
    views.attach(db, store)


def score(store: Store, request: ScoreRequest) -> Json:
    return scorecard.scorecard(_assess(store, request.contract, request.selection), request.by)


def gate(store: Store, request: GateRequest) -> Json:
    selection = request.selection.model_copy(update={"releases": [request.release]})
    return release_gate.decide(_assess(store, request.contract, selection), request.release)


def show(store: Store, run_id: str) -> Json:
    with connect(store) as db:
        return run_report.describe(db, run_id)


def examine(store: Store) -> Json:
    with connect(store) as db:
        return doctor.examine(db)


def _assess(store: Store, contract: Contract, selection: Selection) -> batch.Assessment:
    refresh(store)
    assessment = batch.assess(store, contract, selection)
    if store.writable:
        record(store, assessment.scored)
    return assessment
