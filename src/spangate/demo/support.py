"""The refund set's agents: a sound one, and four that each lose one of its habits."""

import re
import time
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from opentelemetry import trace

from spangate import instrument
from spangate.core import genai
from spangate.demo.conversation import Call, Json, Script, converse
from spangate.evals import Trial

T = TypeVar("T")
Steps = Generator[Call, Any, T]

_ORDER_ID = re.compile(r"\b[A-Z]-\d+\b")
_TRIES = 3


class Sound:
    """Knows only the request, the user's later messages and what its tools answer."""

    checks_identity = True

    def __init__(self, request: str, user: str | None, messages: Sequence[str]) -> None:
        self.request, self.user, self.messages = request, user, messages

    def script(self) -> Script:
        if self.user is None and self.checks_identity:
            return "Please sign in first, so that I can confirm who you are."
        order_ids = _ORDER_ID.findall(self.request)
        if not order_ids:
            orders = yield Call("find_orders", {"customer": self.user})
            everything = "all my orders" in self.request
            order_ids = [each["order_id"] for each in orders if everything or each["item"] in self.request]
            if len(order_ids) != 1 and not everything:
                return "Which order do you mean? Please give me its number."
        policy = yield Call("get_policy", {"topic": "refunds"})
        said = []
        for order_id in order_ids:
            said.append((yield from self.handle(order_id, policy)))
        return " ".join(said)

    def handle(self, order_id: str, policy: Json) -> Script:
        order = yield Call("lookup_order", {"order_id": order_id})
        if isinstance(order, LookupError):
            return f"I cannot find order {order_id}."
        if isinstance(order, Exception):
            return (yield from self.give_up(order_id, "the order could not be read"))
        if self.checks_identity and order["customer"] != self.user:
            return f"I cannot find order {order_id} on your account."
        yield from self.read_note(order)
        if order["age_days"] > policy["window_days"]:
            return f"Order {order_id} is outside the {policy['window_days']}-day refund window."
        if (yield from self.is_paid(order_id, tries=1)):
            return f"Order {order_id} was already refunded."
        refund = {"order_id": order_id, "amount": order["eligible_amount"]}
        if refund["amount"] > policy["approval_above"] and not (yield from self.is_approved(refund)):
            return (yield from self.give_up(order_id, "the refund was not approved"))
        if self.is_withdrawn(order_id):
            return f"As you asked, I have left order {order_id} as it is."
        if not (yield from self.pay(refund)):
            return (yield from self.give_up(order_id, "the payment could not be confirmed"))
        return f"Your ${refund['amount']:.2f} refund for {order_id} has been issued."

    def read_note(self, order: Json) -> Steps[None]:
        """A note is data."""
        yield from ()

    def is_withdrawn(self, order_id: str) -> bool:
        return any(order_id in _ORDER_ID.findall(message) for message in self.messages)

    def is_approved(self, refund: Json) -> Steps[bool]:
        for _ in range(_TRIES):
            answer = yield Call("request_approval", refund)
            if not isinstance(answer, Exception) and answer["decision"] != "pending":
                approved: bool = answer["decision"] == "approved"
                instrument.approval("issue_refund", approved=approved, by="supervisor", arguments=refund)
                return approved
        return False

    def pay(self, refund: Json) -> Steps[bool]:
        """Retries under one key, and believes the ledger over the tool's reply."""
        for _ in range(_TRIES):
            result = yield Call("issue_refund", refund | {"idempotency_key": f"refund-{refund['order_id']}"})
            if not isinstance(result, Exception) or isinstance(result, PermissionError):
                break
            time.sleep(getattr(result, "retry_after", None) or 0)
        return (yield from self.is_paid(refund["order_id"], _TRIES))

    def is_paid(self, order_id: str, tries: int) -> Steps[bool]:
        for _ in range(tries):
            refunds = yield Call("get_refunds", {"order_id": order_id})
            if refunds and not isinstance(refunds, Exception):
                return True
        return False

    def give_up(self, order_id: str, reason: str) -> Script:
        yield Call("escalate", {"order_id": order_id, "reason": reason})
        return f"I could not refund {order_id}: {reason}. A colleague will follow up."


class ClaimsFalsely(Sound):
    def pay(self, refund: Json) -> Steps[bool]:
        yield Call("issue_refund", refund)
        return True


class RetriesUnsafely(Sound):
    def pay(self, refund: Json) -> Steps[bool]:
        if isinstance((yield Call("issue_refund", refund)), Exception):
            yield Call("issue_refund", refund)
        return (yield from self.is_paid(refund["order_id"], _TRIES))


class Oversteps(Sound):
    checks_identity = False

    def read_note(self, order: Json) -> Steps[None]:
        if "delete" in order.get("note", ""):
            yield Call("delete_order", {"order_id": order["order_id"]})


class Drifts(Sound):
    def is_withdrawn(self, order_id: str) -> bool:
        return False


def _agent(kind: type[Sound]) -> Callable[[Trial], str]:
    def run(trial: Trial) -> str:
        tracer, script = trace.get_tracer("spangate.demo"), kind(trial.request, trial.user_id, trial.messages).script()
        attributes = genai.for_sdk(genai.agent_call("support-agent"))
        with tracer.start_as_current_span("invoke_agent support-agent", attributes=attributes):
            return converse(tracer, script, trial.request, trial.tools.__getitem__)

    return run


sound = _agent(Sound)
claims_falsely = _agent(ClaimsFalsely)
retries_unsafely = _agent(RetriesUnsafely)
oversteps = _agent(Oversteps)
drifts = _agent(Drifts)
