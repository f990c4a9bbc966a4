"""The record of each release decision, with what it was made from."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spangate.core import clock
from spangate.reports.gate import GateReport
from spangate.store.schemas import DECISIONS
from spangate.store.store import Store


def record(store: Store, report: GateReport, inputs: dict[str, Any]) -> None:
    row: dict[str, Any] = {
        name: report[name] for name in ("contract", "contract_hash", "release", "baseline", "decision")
    }
    row |= {"time": clock.now(), "inputs": json.dumps(inputs), "report": json.dumps(report)}
    store["decisions"].append(pa.Table.from_pylist([row], DECISIONS))


def latest(store: Store, contract_hash: str, release: str, agent: str | None = None) -> str | None:
    """The last decision on the whole release, or on all the runs of `agent`. One on a part of it changes nothing."""
    columns = ["release", "time", "contract_hash", "decision", "inputs", "report"]
    found = store.lookup("decisions", "release").rows([release], columns)
    ours = found.filter(pc.field("contract_hash") == contract_hash).sort_by("time")
    newest_first = (ours.slice(number, 1).to_pylist()[0] for number in reversed(range(ours.num_rows)))
    return next((row["decision"] for row in newest_first if _is_whole(row, agent)), None)


def _is_whole(row: dict[str, Any], agent: str | None) -> bool:
    inputs = json.loads(row["inputs"])
    # The report's `subset` does not tell this apart from leaving out other agents, which the canary does too.
    if inputs.get("only_subsets"):
        return False
    selection = inputs.get("selection", {})
    filters = {key for key in ("environment", "since", "until", "where") if selection.get(key)}
    if selection.get("agent") and selection["agent"] == agent and not filters:
        return True
    if (subset := json.loads(row["report"]).get("subset")) is not None:
        return not subset
    # Older reports do not say. `eval run` picks out its own runs with `where`, and is alone in setting `all_apply`.
    # It records a subset of its tasks under another contract's hash.
    return not selection.get("agent") and filters <= ({"where"} if selection.get("all_apply") else set())
