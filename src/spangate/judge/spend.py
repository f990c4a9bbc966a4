"""The spend cap. A call reserves the most that it could use before it is made, and gets the rest back afterwards."""

import math
import threading
from typing import NamedTuple

from spangate.trajectory.build_config import Price


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0

    def cost(self, price: Price) -> float:
        return (self.input_tokens * price.input + self.output_tokens * price.output) / 1e6


class Amount(NamedTuple):
    tokens: int
    cost_usd: float

    @classmethod
    def of(cls, usage: Usage, price: Price | None) -> "Amount":
        return cls(sum(usage), usage.cost(price) if price else 0.0)


class Budget:
    """Safe to share between threads."""

    def __init__(self, max_tokens: int, max_cost_usd: float | None) -> None:
        self._cap = Amount(max_tokens, math.inf if max_cost_usd is None else max_cost_usd)
        self._changed = threading.Condition()
        self._reserved: list[Amount] = []
        self.spent = Amount(0, 0.0)

    def reserve(self, most: Amount) -> bool:
        """False if it cannot fit. While other calls may yet give some back, it waits for them."""
        with self._changed:
            self._changed.wait_for(lambda: self._fits(most, *self._reserved) or not self._fits(most))
            if fits := self._fits(most, *self._reserved):
                self._reserved.append(most)
            return fits

    def settle(self, reserved: Amount, used: Amount) -> None:
        with self._changed:
            self._reserved.remove(reserved)
            self.spent = Amount(self.spent.tokens + used.tokens, self.spent.cost_usd + used.cost_usd)
            self._changed.notify_all()

    def _fits(self, *more: Amount) -> bool:
        return all(sum(parts) <= cap for cap, *parts in zip(self._cap, self.spent, *more, strict=True))
