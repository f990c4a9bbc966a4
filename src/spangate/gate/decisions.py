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
