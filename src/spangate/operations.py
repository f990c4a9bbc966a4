"""What the commands do to a store. The command line and the HTTP API are both thin edges over this."""

import os
from collections.abc import Sequence
from typing import Any

from spangate import doctor, duck, settings
from spangate.contract.model import Contract
from spangate.gate import release as release_gate
from spangate.scoring import batch, run_report, scorecard
from spangate.scoring.scored import record
from spangate.scoring.selection import Selection
from spangate.store import views
from spangate.store.store import Store
from spangate.trajectory import builder

Json = dict[str, Any]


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


def score(store: Store, contract: Contract, selection: Selection, by: Sequence[str] = ()) -> Json:
    return scorecard.scorecard(_assess(store, contract, selection), by)


def gate(store: Store, contract: Contract, release: str) -> Json:
    return release_gate.decide(_assess(store, contract, Selection((release,))), release)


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
