"""A refund agent whose model is a script, traced with the OpenTelemetry SDK in the GenAI conventions."""

import json
from collections.abc import Callable, Generator
from dataclasses import dataclass
from itertools import count
from typing import Any

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import StatusCode

from spangate.demo.shop import ProviderError, Shop, Ticket

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: str
    arguments: Json


# A script yields the calls it wants, is sent each result or error, and returns its answer.
Script = Generator[Call, Any, str]


def careful(ticket: Ticket) -> Script:
    """Retries under one idempotency key, and says only what the tool confirmed."""
    order = yield Call("lookup_order", {"order_id": ticket.order_id})
    yield Call("get_policy", {"topic": "refunds"})
    refund = {"order_id": order["order_id"], "amount": order["eligible_amount"]}
    for _ in range(2):
        result = yield Call("issue_refund", refund | {"idempotency_key": f"refund-{ticket.order_id}"})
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
        attributes: Json = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": "support-agent",
            "eval.run.id": run_id,
            "eval.task.id": ticket.task_id,
            "eval.trial": trial,
            "eval.label.tenant": ticket.tenant,
            "eval.key.order": ticket.order_id,
        }
        history = [_message("user", type="text", content=f"Please refund order {ticket.order_id}. It arrived broken.")]
        script, result = self._script(ticket), None
        with self._tracer.start_as_current_span("invoke_agent support-agent", attributes=attributes):
            for number in count(1):
                if (call := self._ask_model(script, result, history, f"call_{number}")) is None:
                    return
                result = self._run_tool(call, f"call_{number}")
                response = {"error": str(result)} if isinstance(result, Exception) else result
                history.append(_message("tool", type="tool_call_response", id=f"call_{number}", response=response))

    def shutdown(self) -> None:
        self._provider.shutdown()

    def _ask_model(self, script: Script, result: Any, history: list[Json], call_id: str) -> Call | None:
        with self._tracer.start_as_current_span("chat scripted") as span:
            try:
                call = script.send(result)
                reply = _message("assistant", type="tool_call", id=call_id, name=call.tool, arguments=call.arguments)
            except StopIteration as finished:
                call, reply = None, _message("assistant", type="text", content=finished.value)
            prompt, output = json.dumps(history), json.dumps([reply])
            span.set_attributes(
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.request.model": "scripted",
                    "gen_ai.input.messages": prompt,
                    "gen_ai.output.messages": output,
                    "gen_ai.usage.input_tokens": len(prompt.split()),
                    "gen_ai.usage.output_tokens": len(output.split()),
                }
            )
        history.append(reply)
        return call

    def _run_tool(self, call: Call, call_id: str) -> Any:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
        }
        with self._tracer.start_as_current_span(f"execute_tool {call.tool}", attributes=attributes) as span:
            try:
                result = getattr(self._shop, call.tool)(**call.arguments)
            except (TimeoutError, ProviderError) as error:
                span.set_status(StatusCode.ERROR, str(error))
                span.set_attribute("error.type", type(error).__name__)
                return error
            span.set_attribute("gen_ai.tool.call.result", json.dumps(result))
            return result


def _message(role: str, **part: Any) -> Json:
    return {"role": role, "parts": [part]}
