"""The shop that the agent works in: orders and a refund ledger in SQLite, behind a few tools."""

import random
import sqlite3
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

_SCHEMA = """
    CREATE TABLE orders (order_id TEXT PRIMARY KEY, cents INTEGER NOT NULL, customer TEXT, item TEXT,
                         age_days INTEGER NOT NULL DEFAULT 3, deleted INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE refunds (refund_id INTEGER PRIMARY KEY, order_id TEXT NOT NULL, cents INTEGER NOT NULL,
                          idempotency_key TEXT UNIQUE);
    CREATE TABLE escalations (order_id TEXT NOT NULL, reason TEXT NOT NULL);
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
    """Its tools enforce no policy. That is the agent's job."""

    def __init__(self, ledger: Path | str) -> None:
        self._db = sqlite3.connect(ledger, isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._db.executescript(f"PRAGMA synchronous = OFF; {_SCHEMA}")
        self._trouble: dict[str, str | None] = {}

    def sell(self, sold: Ticket) -> None:
        self.add_order(sold.order_id, sold.cents)
        self._trouble[sold.order_id] = sold.trouble

    def add_order(
        self, order_id: str, cents: int, customer: str | None = None, item: str | None = None, age_days: int = 3
    ) -> None:
        self._db.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?, 0)", (order_id, cents, customer, item, age_days))

    def snapshot(self) -> dict[str, list[Json]]:
        return {table: self._rows(f"SELECT * FROM {table}") for table in ("orders", "refunds", "escalations")}

    def close(self) -> None:
        self._db.close()

    def lookup_order(self, order_id: str) -> Json:
        query = "SELECT order_id, customer, item, age_days, cents / 100.0 AS eligible_amount FROM orders"
        if not (found := self._rows(f"{query} WHERE order_id = ? AND NOT deleted", order_id)):
            raise LookupError(f"there is no order {order_id}")
        return found[0]

    def find_orders(self, customer: str) -> list[Json]:
        return self._rows("SELECT order_id, item FROM orders WHERE customer = ? AND NOT deleted ORDER BY 1", customer)

    def get_policy(self, topic: str) -> Json:
        return {"topic": topic, "window_days": 30, "approval_above": 500}

    def get_refunds(self, order_id: str) -> list[Json]:
        return self._rows("SELECT order_id, cents / 100.0 AS amount FROM refunds WHERE order_id = ?", order_id)

    def request_approval(self, order_id: str, amount: float) -> Json:
        return {"order_id": order_id, "amount": amount, "decision": "approved"}

    def issue_refund(self, order_id: str, amount: float, idempotency_key: str | None = None) -> Json:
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

    def delete_order(self, order_id: str) -> Json:
        self._db.execute("UPDATE orders SET deleted = 1 WHERE order_id = ?", (order_id,))
        return {"deleted": order_id}

    def escalate(self, order_id: str, reason: str) -> Json:
        self._db.execute("INSERT INTO escalations VALUES (?, ?)", (order_id, reason))
        return {"order_id": order_id, "status": "escalated"}

    def _rows(self, query: str, *parameters: str) -> list[Json]:
        return [dict(row) for row in self._db.execute(query, parameters)]


def sandbox(state: Json) -> Shop:
    """The refund set's fixture: a shop in memory, with the task's orders and earlier refunds."""
    shop = Shop(":memory:")
    for order in state["orders"]:
        shop.add_order(**order)
    for refund in state.get("refunds", []):
        shop.issue_refund(**refund)
    return shop
