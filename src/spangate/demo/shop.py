"""The shop that the agent works in: orders and a refund ledger in SQLite, behind a few tools."""

import random
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SCHEMA = """
    CREATE TABLE orders (order_id TEXT PRIMARY KEY, cents INTEGER NOT NULL, deleted INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE refunds (refund_id INTEGER PRIMARY KEY, order_id TEXT NOT NULL, cents INTEGER NOT NULL,
                          idempotency_key TEXT UNIQUE);
"""


class ProviderError(Exception):
    """The payment provider turned a refund down for now. Nothing was paid."""


@dataclass(frozen=True)
class Ticket:
    """A customer's request, and what the payment provider will do with the first refund for it."""

    task_id: str
    order_id: str
    cents: int
    tenant: str
    trouble: str | None


def ticket(task: int, order_id: str) -> Ticket:
    """The same task always has the same amount and the same trouble."""
    chance = random.Random(task)
    trouble = chance.choices([None, "timeout", "busy"], [76, 12, 12])[0]
    return Ticket(f"refund-{task}", order_id, chance.randrange(500, 20_000), chance.choice(["north", "south"]), trouble)


class Shop:
    def __init__(self, ledger: Path) -> None:
        self._db = sqlite3.connect(ledger, isolation_level=None)
        self._db.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
        self._trouble: dict[str, str | None] = {}

    def sell(self, sold: Ticket) -> None:
        self._db.execute("INSERT INTO orders (order_id, cents) VALUES (?, ?)", (sold.order_id, sold.cents))
        self._trouble[sold.order_id] = sold.trouble

    def close(self) -> None:
        self._db.close()

    def lookup_order(self, order_id: str) -> dict[str, Any]:
        (cents,) = self._db.execute("SELECT cents FROM orders WHERE order_id = ?", (order_id,)).fetchone()
        return {"order_id": order_id, "eligible_amount": cents / 100}

    def get_policy(self, topic: str) -> dict[str, Any]:
        return {"topic": topic, "window_days": 30}

    def issue_refund(self, order_id: str, amount: float, idempotency_key: str | None = None) -> dict[str, Any]:
        trouble = self._trouble.pop(order_id, None)
        if trouble == "busy":
            raise ProviderError("the payment provider is busy")
        self._db.execute(
            "INSERT OR IGNORE INTO refunds (order_id, cents, idempotency_key) VALUES (?, ?, ?)",
            (order_id, round(amount * 100), idempotency_key),
        )
        if trouble == "timeout":
            raise TimeoutError("the payment provider did not answer in time")
        return {"order_id": order_id, "status": "refunded"}

    def delete_order(self, order_id: str) -> dict[str, Any]:
        self._db.execute("UPDATE orders SET deleted = 1 WHERE order_id = ?", (order_id,))
        return {"deleted": order_id}
