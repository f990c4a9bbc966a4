"""Opening a store and bringing its tables up to date. A query needs no more, so this imports no contract or scoring."""

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from spangate.app import settings
from spangate.contract.kinds import functions
from spangate.core import duck
from spangate.errors import MixedAgesError, UnavailableError
from spangate.maintenance import rebuilding, repairing, restoring
from spangate.store import receivers, room, serving, views
from spangate.store.store import Store
from spangate.trajectory import backlog, builder

if TYPE_CHECKING:
    from spangate.scoring.batch import Engine

_logger = logging.getLogger(__name__)
WAIT_FOR_OPEN_RUNS_S = backlog.BUSY_WAIT_S + 15


def open_store(
    location: str | os.PathLike[str], log_dir: Path | None = None, *, writes: bool = False, serves: bool = False
) -> Store:
    """A store under the user's settings. Only a command that `writes` to it or `serves` it creates a missing one.

    While a server runs, only another server changes how runs are built, since that rebuilds them all.
    """
    chosen = settings.load()
    store = Store(location, chosen.redaction, chosen.s3, log_dir=log_dir, create=writes or serves)
    restoring.refuse_unfinished(store.folder)
    if serves:
        serving.announce(store)
    if chosen.config is None or not store.writable:
        return store
    if not builder.adopt(store, chosen.config, unless=lambda: not serves and serving.is_served(store)):
        _logger.warning(
            "a server is running on %s with other [runs] or [prices], which are used here too; "
            "restart it to change them",
            store.location,
        )
    return store


@repairing.repairs_runs
def connect(store: Store, query: str | None = None) -> duck.Connection:
    """A new database with the store's views, as they are now. For one `query`, only those that it needs."""
    db = duck.connect()
    views.define_pseudonym(db, store)
    lend_functions(db, store, query)
    attach(db, store, query)
    return db


@repairing.repairs_runs
def refresh(store: Store, must_be_whole: bool = False, engine: "Engine | None" = None) -> list[receivers.Watermark]:
    """Bring the tables up to everything acknowledged so far. In a read-only store, only a server can.

    Returns the receivers that may hold more.
    """
    if behind := receivers.wait_for(store):
        problem = f"{behind[0]}, and may hold later runs; start it again, or see `spangate receivers retire`"
        if must_be_whole:
            raise UnavailableError(f"cannot decide: {problem}")
        _logger.warning(problem)
    rebuilding.ensure_one_age(store)
    build = engine.build if engine else builder.catch_up
    if store.writable and must_be_whole:
        store.absorb_log()
        build(store)
    elif store.writable:
        with room.unless_full("acknowledged spans and outcomes that are still in its log are left out"):
            store.absorb_log()
        with room.unless_full("spans that have not been made into runs are left out of runs and steps"):
            build(store)
    elif not must_be_whole and not builder.wait_until_built(
        store, WAIT_FOR_OPEN_RUNS_S if serving.is_served(store) else 0
    ):
        _logger.warning("%s is read-only here, and some of its spans have not been made into runs", store.location)
    return behind


def refresh_or_warn(store: Store) -> None:
    """For work that decides nothing, and helps to mend a store whose tables are of different ages."""
    try:
        refresh(store)
    except MixedAgesError as error:
        _logger.warning("no new runs are built, since %s", error)


def attach(db: duck.Connection, store: Store, query: str | None = None) -> None:
    refresh_or_warn(store)
    views.attach(db, store, query)


def lend_functions(db: duck.Connection, store: Store, query: str | None) -> None:
    """Lets a query over the store, such as one from `rules sql`, call what rules do. `db` has `pseudonym`.

    Defining them takes longer than most queries, so one that calls none goes without.
    """
    if query and functions.called_by(query):
        from spangate.scoring import context, rule_database

        rule_database.define_functions(db, context.of_store(store).pseudonym)
