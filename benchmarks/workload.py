"""Synthetic refund runs: ten spans of about 1 KB each, with text that differs from run to run."""

import json
import random
import string
import time
from collections.abc import Iterator
from itertools import islice

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

SPANS_PER_RUN = 10
CONTRACT = """
contract: bench
rules:
  - {id: tools, severity: blocker, allow_tools: [lookup_order, get_policy, issue_refund, notify]}
  - {id: first, require_before: {tool: issue_refund, earlier: lookup_order, same: [order_id]}}
  - {id: grounded, grounded: {tool: issue_refund, args: [order_id], from: lookup_order}}
  - {id: once, at_most_once: {tool: issue_refund, key: [order_id]}}
  - {id: calls, budget: {tool_calls: 6}}
outcome: {require: [goal_state], claim: {answer_matches: issued}}
"""

_letters = random.Random(0)
_WORDS = ["".join(_letters.choices(string.ascii_lowercase, k=_letters.randint(2, 9))) for _ in range(2000)]
_SENTENCES = [" ".join(_letters.choices(_WORDS, [1 / rank for rank in range(1, 2001)], k=11)) for _ in range(20_000)]


def attributes(values: dict[str, object]) -> list[dict[str, object]]:
    return [{"key": k, "value": {"int_value" if isinstance(v, int) else "string_value": v}} for k, v in values.items()]


def _message(role: str, **part: object) -> str:
    return json.dumps([{"role": role, "parts": [part]}])


def run_spans(number: int, start_ns: int, last_tool: str = "notify") -> Iterator[Span]:
    """One run in a hundred refunds another order than the one it looked up."""
    chance = random.Random(number)
    trace_id, root_id, order = chance.randbytes(16), chance.randbytes(8), f"A-{number}"

    def text(sentences: int) -> str:
        return ". ".join(chance.choices(_SENTENCES, k=sentences))

    def span(name: str, slot: int, own: dict[str, object], slots: int = 1) -> Span:
        is_root = slots > 1
        return Span(
            trace_id=trace_id,
            span_id=root_id if is_root else chance.randbytes(8),
            parent_span_id=b"" if is_root else root_id,
            name=name,
            start_time_unix_nano=start_ns + slot * 10**6 + chance.randrange(1000),
            end_time_unix_nano=start_ns + (slot + slots) * 10**6 - chance.randrange(1000),
            attributes=attributes({"gen_ai.operation.name": name.split()[0]} | own),
        )

    def chat(slot: int, heard: str, **said: object) -> Span:
        usage = {
            "gen_ai.usage.input_tokens": chance.randrange(2000),
            "gen_ai.usage.output_tokens": chance.randrange(99),
        }
        messages = {"gen_ai.input.messages": heard, "gen_ai.output.messages": _message("assistant", **said)}
        return span("chat large", slot, {"gen_ai.request.model": "large"} | usage | messages)

    heard = request = _message("user", type="text", content=f"Refund {order}. {text(6)}")
    for turn, tool in enumerate(("lookup_order", "get_policy", "issue_refund", last_tool)):
        arguments = {"order_id": "A-0" if turn == 2 and number % 100 == 99 else order, "note": text(1)}
        result = json.dumps({"order_id": order, "amount": chance.randrange(10_000) / 100, "details": text(7)})
        yield chat(2 * turn, heard, type="tool_call", id=f"call_{turn}", name=tool, arguments=arguments)
        call = {"name": tool, "call.id": f"call_{turn}", "call.arguments": json.dumps(arguments), "call.result": result}
        yield span(f"execute_tool {tool}", 2 * turn + 1, {f"gen_ai.tool.{key}": value for key, value in call.items()})
        heard = _message("tool", type="tool_call_response", id=f"call_{turn}", response=result)
    answer = f"Your refund has been issued. {text(2)}"
    yield chat(8, heard, type="text", content=answer)
    identity = {"eval.run.id": f"run-{number}", "eval.task.id": f"task-{number // 4}", "eval.label.tenant": number % 20}
    output = _message("assistant", type="text", content=answer)
    yield span("invoke_agent", 0, identity | {"gen_ai.input.messages": request, "gen_ai.output.messages": output}, 9)


def request_of(spans: list[Span], release: str = "v1") -> bytes:
    resource = {"attributes": attributes({"service.name": "support-agent", "service.version": release})}
    request = ExportTraceServiceRequest(resource_spans=[{"resource": resource, "scope_spans": [{"spans": spans}]}])
    return request.SerializeToString()


def requests(runs: int, spans_per_request: int) -> Iterator[bytes]:
    now = time.time_ns()
    spans = (span for number in range(runs) for span in run_spans(number, now + number * 10**6))
    while some := list(islice(spans, spans_per_request)):
        yield request_of(some)


def spans_in(request: bytes) -> int:
    groups = ExportTraceServiceRequest.FromString(request).resource_spans
    return sum(len(scoped.spans) for group in groups for scoped in group.scope_spans)
