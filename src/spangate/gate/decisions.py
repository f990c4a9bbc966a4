"""The record of each release decision, with what it was made from."""

import json
from typing import Any

import pyarrow as pa

from spangate import clock
from spangate.store.schemas import DECISIONS
from spangate.store.store import Store


def record(store: Store, report: dict[str, Any], inputs: dict[str, Any]) -> None:
    row = {name: report[name] for name in ("contract", "contract_hash", "release", "baseline", "decision")}
    row |= {"time": clock.now(), "inputs": json.dumps(inputs), "report": json.dumps(report)}
    store["decisions"].append(pa.Table.from_pylist([row], DECISIONS))


def latest(store: Store, contract_hash: str, release: str) -> str | None:
    found = store.lookup("decisions", "release").rows([release], ["release", "time", "contract_hash", "decision"])
    ours = [row for row in found.sort_by("time").to_pylist() if row["contract_hash"] == contract_hash]
    return ours[-1]["decision"] if ours else None
