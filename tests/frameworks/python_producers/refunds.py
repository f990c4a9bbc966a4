"""The refund scenario: what the scripted model asks for, and the tools. The second call fails."""

REQUEST = "Refund order A-1001."
ANSWER = "Your refund has been issued."
CALLS = [
    ("lookup_order", {"order_id": "A-1001"}),
    ("get_policy", {"topic": "refunds"}),
    ("get_policy", {"topic": "refunds"}),
    ("issue_refund", {"order_id": "A-1001", "amount": 49.5}),
]
_policy_failures = [TimeoutError("policy service timed out")]


def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    return {"order_id": order_id, "paid": True}


def get_policy(topic: str) -> dict:
    """Get a policy."""
    if _policy_failures:
        raise _policy_failures.pop()
    return {"window_days": 30}


def issue_refund(order_id: str, amount: float) -> dict:
    """Issue a refund."""
    return {"status": "ok"}


TOOLS = [lookup_order, get_policy, issue_refund]
