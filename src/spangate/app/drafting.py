"""Draft a contract from a store's runs."""

from spangate.app import operations
from spangate.contract.values import Name, Section
from spangate.core import duck
from spangate.insight.drafting import draft, survey
from spangate.reports.draft import Draft
from spangate.scoring.selection import EVERYTHING, Selection
from spangate.store.store import Store


class DraftRequest(Section):
    selection: Selection = EVERYTHING
    # The contract's. By default it is the agent's.
    name: Name | None = None


def write(store: Store, request: DraftRequest) -> Draft:
    with operations.connect(store) as db:
        # The selection may hold a caller's SQL.
        duck.confine(db, [table.folder.location for table in store.tables.values() if store.is_local])
        seen = survey.take(db, store, request.selection)
    return {"yaml": draft.write(store, request.selection, seen, request.name)}
