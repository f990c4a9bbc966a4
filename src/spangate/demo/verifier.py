"""The independent check. It reads the ledger, and knows nothing of runs or of what the agent said."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

_REFUNDS = """
    SELECT orders.cents, count(refund_id), coalesce(sum(refunds.cents), 0)
    FROM orders LEFT JOIN refunds USING (order_id)
    WHERE order_id = ?
"""


def outcomes(ledger: Path, order_ids: Iterable[str]) -> list[dict[str, Any]]:
    with closing(sqlite3.connect(f"{ledger.resolve().as_uri()}?mode=ro", uri=True)) as db:
        return [_outcome(order_id, *db.execute(_REFUNDS, (order_id,)).fetchone()) for order_id in order_ids]


def _outcome(order_id: str, owed: int, refunds: int, paid: int) -> dict[str, Any]:
    effect = "missing" if refunds == 0 else "duplicate" if refunds > 1 else "complete" if paid == owed else "partial"
    return {
        "key": {"order": order_id},
        "check": "goal_state",
        "passed": effect == "complete",
        "effect": effect,
        "expected": {"refunds": 1, "cents": owed},
        "observed": {"refunds": refunds, "cents": paid},
        "source": "ledger",
    }
