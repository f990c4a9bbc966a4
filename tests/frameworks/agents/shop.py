"""What the Python agents share: tracing set up from the environment, as in a user's program, and three tools."""

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

REQUEST = "Refund order A-1001."
ANSWER = "Your refund has been issued."
# The calls of each model turn. The first turn makes two at once.
TURNS = [
    [("lookup_order", {"order_id": "A-1001"}), ("get_policy", {"topic": "refunds"})],
    [("get_policy", {"topic": "refunds"})],
    [("issue_refund", {"order_id": "A-1001", "amount": 49.5})],
]
_policy_failures = [TimeoutError("policy service timed out")]


def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "email": "mia@example.com"}


def get_policy(topic: str) -> dict:
    """Get a policy."""
    if _policy_failures:
        raise _policy_failures.pop()
    return {"window_days": 30}


def issue_refund(order_id: str, amount: float) -> dict:
    """Issue a refund."""
    return {"status": "ok"}
