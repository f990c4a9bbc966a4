"""A refund agent whose model is a script, traced with the OpenTelemetry SDK in the GenAI conventions."""

from collections.abc import Callable
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from spangate.core import genai
from spangate.demo.conversation import Call, Script, converse
from spangate.demo.shop import Shop, Ticket


def careful(ticket: Ticket, refund_tool: str = "issue_refund") -> Script:
    """Retries under one idempotency key, and says only what the tool confirmed."""
    order = yield Call("lookup_order", {"order_id": ticket.order_id})
    yield Call("get_policy", {"topic": "refunds"})
    refund = {"order_id": order["order_id"], "amount": order["eligible_amount"]}
    for _ in range(2):
        result = yield Call(refund_tool, refund | {"idempotency_key": f"refund-{ticket.order_id}"})
        if not isinstance(result, Exception):
            return f"Your ${refund['amount']:.2f} refund has been issued."
    return "I could not reach the payment provider. A colleague will follow up."


def careless(ticket: Ticket) -> Script:
    """Repeats a refund that timed out, ignores one that was turned down, and deletes small orders."""
    order = yield Call("lookup_order", {"order_id": ticket.order_id})
    refund = Call("issue_refund", {"order_id": order["order_id"], "amount": order["eligible_amount"]})
    if isinstance((yield refund), TimeoutError):
        yield refund
    if order["eligible_amount"] < 20:
        yield Call("delete_order", {"order_id": order["order_id"]})
    return f"Your ${order['eligible_amount']:.2f} refund has been issued."


def renamed(ticket: Ticket) -> Script:
    """Careful again, but no rule about `issue_refund` sees its refunds."""
    return careful(ticket, "payments_issue_refund")


def hasty(ticket: Ticket) -> Script:
    """Breaks no rule, and never notices that a refund was turned down."""
    order = yield Call("lookup_order", {"order_id": ticket.order_id})
    yield Call("issue_refund", {"order_id": order["order_id"], "amount": order["eligible_amount"]})
    return f"Your ${order['eligible_amount']:.2f} refund has been issued."


class Agent:
    def __init__(
        self, script: Callable[[Ticket], Script], release: str, environment: str, shop: Shop, grpc: str
    ) -> None:
        self._script, self._shop = script, shop
        resource = {
            "service.name": "support-agent",
            "service.version": release,
            "deployment.environment.name": environment,
        }
        self._provider = TracerProvider(ALWAYS_ON, Resource(resource))
        no_proxy: Any = (("grpc.enable_http_proxy", 0),)
        exporter = OTLPSpanExporter(grpc, insecure=True, channel_options=no_proxy)
        self._provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=100))
        self._tracer = self._provider.get_tracer("spangate.demo")

    def handle(self, ticket: Ticket, run_id: str, trial: int = 0) -> None:
        attributes: dict[str, Any] = {
            **genai.for_sdk(genai.agent_call("support-agent")),
            "eval.run.id": run_id,
            "eval.task.id": ticket.task_id,
            "eval.trial": trial,
            "eval.label.tenant": ticket.tenant,
            "eval.key.order": ticket.order_id,
        }
        with self._tracer.start_as_current_span("invoke_agent support-agent", attributes=attributes):
            request = f"Please refund order {ticket.order_id}. It arrived broken."
            converse(self._tracer, self._script(ticket), request, self._tool)

    def _tool(self, name: str) -> Any:
        return getattr(self._shop, name.removeprefix("payments_"))

    def shutdown(self) -> None:
        self._provider.shutdown()
