"""Take what they say of some runs out of recorded decisions and canary events. The decisions stand."""

import json
from collections.abc import Collection
from typing import Any

import pyarrow as pa

from spangate.core import duck
from spangate.evidence.concern import EXAMPLE

ERASED = "[erased]"
# The JSON columns of the tables that can quote a run.
QUOTING = {"decisions": ["inputs", "report"], "canary_events": ["detail"]}


def scrub(table: str, names: Collection[str], rows: pa.Table) -> pa.Table:
    for column in QUOTING[table]:
        texts = [_scrub_text(text, names) for text in rows[column].to_pylist()]
        rows = rows.set_column(rows.schema.get_field_index(column), column, pa.array(texts, pa.string()))
    return rows


def _scrub_text(text: str, names: Collection[str]) -> str:
    document = json.loads(text)
    scrubbed = _scrub(document, names)
    return text if scrubbed == document else json.dumps(scrubbed)


def _scrub(value: Any, names: Collection[str]) -> Any:
    if isinstance(value, list):
        return [_scrub(item, names) for item in value]
    if not isinstance(value, dict):
        return value
    if "example_runs" in value:
        return _scrub_reason(value, names)
    if isinstance(value.get("message"), str) and _cites(value["message"], names):
        return value | {"message": ERASED}
    # A contract is left alone, since its hash must stay the same.
    scrubbed = {key: item if key == "contract" else _scrub(item, names) for key, item in value.items()}
    if isinstance(where := value.get("where"), str) and any(duck.literal(name) in where for name in names):
        scrubbed["where"] = ERASED
    return scrubbed


def _scrub_reason(reason: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    examples, sentence = reason["example_runs"], reason["reason"]
    gone = [run for run in examples if run in names]
    # A finding is cited last, after its run's id. The error of a rule that crashed can quote any run's values.
    openings = [*(f"Run {run}{mark}" for run in gone for mark in (":", ", step")), *(["The rule crashed"] * bool(gone))]
    cuts = [sentence.index(opening) for opening in openings if opening in sentence]
    changes: dict[str, Any] = {"example_runs": [run for run in examples if run not in names]}
    changes |= {"reason": sentence[: min(cuts)] + ERASED} if cuts else {}
    # A doubt may name the run's user or quote its values anywhere.
    changes |= {"reason": ERASED} if gone and reason.get("metric") == "evidence" else {}
    return reason | changes | ({"step": None, "span_id": None} if examples and examples[0] in names else {})


def _cites(message: str, names: Collection[str]) -> bool:
    """A warning has its example run only in its message."""
    _, found, rest = message.partition(EXAMPLE)
    return bool(found) and any(rest[:at] in names for at, letter in enumerate(rest) if letter == ".")
