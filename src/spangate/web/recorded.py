"""The decisions that `gate` has recorded, and whether the store has moved on since."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.contract.model import Contract
from spangate.operations import GateRequest
from spangate.store.schemas import DECISIONS
from spangate.store.store import Store
from spangate.web.catalogue import Catalogue
from spangate.web.shelf import Kept, versions

Json = dict[str, Any]


@dataclass(frozen=True)
class Decision:
    time: datetime
    contract: str
    contract_hash: str
    release: str
    baseline: str | None
    decision: str
    inputs: str
    report: str | None = None

    @cached_property
    def request(self) -> GateRequest:
        given = json.loads(self.inputs)
        return GateRequest(**{name: given[name] for name in GateRequest.model_fields.keys() & given.keys()})

    def doubt(self, store: Store, listed: Kept[Catalogue] | None, served: dict[str, Contract]) -> str | None:
        """Why the gate might decide otherwise now."""
        if self.contract in served and served[self.contract].hash != self.contract_hash:
            return "the server has another version of the contract"
        read = json.loads(self.inputs)["table_versions"]
        if versions(store, "runs", "outcomes") == (read["runs"], read["outcomes"]):
            return None
        for name in (self.release, self.baseline) if listed else ():
            for part in listed.value.of_release(name) if listed and name else ():
                if part["revision"] > read["runs"] or part["changed_at"] > self.time:
                    return f"runs or outcomes of {name} have come since"
        return None if listed and listed.current else "the store has changed since"


def of_release(store: Store, release: str, most: int) -> list[Decision]:
    """The latest first."""
    return _decisions(store.lookup("decisions", "release").rows([release]).sort_by([("time", "descending")])[:most])


def latest(store: Store, most: int) -> list[Decision]:
    """One for each release and contract, the latest first, without its report."""
    table, columns = store["decisions"], [name for name in DECISIONS.names if name != "report"]
    pieces: Iterable[pa.Table] = (table.read(name, columns) for name in table.snapshot().files)
    rows = pl.DataFrame(pa.concat_tables([DECISIONS.empty_table().select(columns), *pieces]))
    newest = rows.sort("time", descending=True).unique(["release", "contract"], keep="first", maintain_order=True)
    return _decisions(newest.head(most).to_arrow())


def _decisions(rows: pa.Table) -> list[Decision]:
    return [Decision(**row) for row in rows.to_pylist()]
