"""The decisions that `gate` has recorded, and whether the store has moved on since."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl
import pyarrow as pa

from spangate.app.operations import GateRequest
from spangate.contract.model import Contract
from spangate.core.lazy import cached_property
from spangate.scoring.evaluator import EVALUATOR_VERSION
from spangate.server.web.background_cache import Cached, versions
from spangate.server.web.formats import moment
from spangate.server.web.run_index import RunIndex
from spangate.store.schemas import DECISIONS
from spangate.store.store import Store

Json = dict[str, Any]
_AGENT = pl.col("inputs").str.json_path_match("$.selection.agent")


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

    @cached_property
    def _selection(self) -> Json:
        return dict(json.loads(self.inputs).get("selection", {}))

    @property
    def agent(self) -> str | None:
        """The one that the gate was told to keep to."""
        return self._selection.get("agent")

    @property
    def is_filtered(self) -> bool:
        """Whether it was made on only some of the runs of its agent's release."""
        return bool(self._selection.keys() - {"agent"})

    def doubt(self, store: Store, listed: Cached[RunIndex] | None, served: dict[str, Contract]) -> str | None:
        """Why the gate might decide otherwise now."""
        if self.contract in served and served[self.contract].hash != self.contract_hash:
            return "the server has another version of the contract"
        given = json.loads(self.inputs)
        if given["evaluator_version"] != EVALUATOR_VERSION:
            return "another version of spangate made it"
        read = given["table_versions"]
        changed = {table for table, version in read.items() if versions(store, table) != (version,)}
        if changed & {"verdicts", "labels"}:
            return "verdicts of judges or labels have come since"
        if not changed:
            return None
        news = listed and self._news(listed.value, read["runs"], moment(given.get("as_of", self.time)))
        return news or (None if listed and listed.current else "the store has changed since")

    def _news(self, listed: RunIndex, revision: int, as_of: datetime) -> str | None:
        for name in filter(None, (self.release, self.baseline)):
            if not (parts := listed.of_release(name, self.agent)):
                return f"the store has no runs of {name}"
            if any(part["revision"] > revision or part["changed_at"] > as_of for part in parts):
                return f"runs or outcomes of {name} have come since"
        if listed.stray_at and listed.stray_at > as_of:
            return "outcomes or spans have come since that may belong to a lost run"
        return None


def of_release(store: Store, release: str, most: int, agent: str | None = None) -> list[Decision]:
    """The latest first. With an agent, none that was made on another's runs alone."""
    rows = pl.DataFrame(store.lookup("decisions", "release").rows([release]))
    own = rows.filter(_AGENT.fill_null(agent) == agent) if agent else rows
    return _decisions(own.sort("time", descending=True).head(most).to_arrow())


def latest(store: Store, most: int) -> list[Decision]:
    """One for each release, contract and chosen agent, the latest first, without its report."""
    table, columns = store["decisions"], [name for name in DECISIONS.names if name != "report"]
    pieces: Iterable[pa.Table] = (table.read(name, columns) for name in table.snapshot().files)
    rows = pl.DataFrame(pa.concat_tables([DECISIONS.empty_table().select(columns), *pieces]))
    newest = rows.sort("time", descending=True).filter(pl.struct("release", "contract", _AGENT).is_first_distinct())
    return _decisions(newest.head(most).to_arrow())


def _decisions(rows: pa.Table) -> list[Decision]:
    return [Decision(**row) for row in rows.to_pylist()]
