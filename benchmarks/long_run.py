"""One run of 10,000 steps, under each rule kind. The run is made so that a rule has to compare many pairs of calls."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from spangate.contract.load import parse
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import trajectories
from tests.support.spans import Trace

_SAME = {"same": ["order_id"]}
RULES = {
    "allow_tools": ["lookup", "refund"],
    "forbid_tools": ["refund"],
    "require_approval": {"tool": "refund", **_SAME},
    "compare": {"tool": "refund", "arg": "amount", "at_most": {"result": "amount", "from": "lookup", **_SAME}},
    "require_before": {"tool": "refund", "earlier": "lookup", **_SAME},
    "grounded": {"tool": "refund", "args": ["order_id", "amount"], "accept_user": True},
    "valid_arguments": {"tool": "refund", "schema": {"properties": {"amount": {"maximum": 100}}}},
    "require_tools": ["escalate"],
    "order": {"tools": ["lookup", "refund"]},
    "any_of": [{"require_tools": ["escalate"]}, {"at_most_once": {"tool": "refund"}}],
    "sql": "SELECT run_id, step FROM calls WHERE status = 'error'",
    "at_most_once": {"tool": "refund", "key": ["order_id"]},
    "no_blind_retry": {},
    "safe_retry": {"tool": "refund", "key": ["order_id"], "reconcile_with": "lookup"},
    "require_after": {"tool": "refund", "then": "lookup", **_SAME},
    "answer": {"states": {"result": "amount", "from": "lookup"}},
    "budget": {"steps": 100},
    "no_loops": {},
}


def long_trace(steps: int, orders: int) -> Trace:
    trace = Trace("long")
    for turn in range(steps // 4):
        order = {"order_id": f"A-{turn % orders}"}
        trace.model("Working on it.", hears=f"Now the order {order['order_id']}.")
        trace.tool("lookup", order, order | {"amount": turn % 300, "note": f"note {turn} " * 20})
        trace.tool("refund", order | {"amount": turn % 301 + 0.5}, error="TimeoutError" if turn % 3 else None)
        trace.tool("refund", order | {"amount": turn % 301 + 0.5}, {"status": "issued"})
    return trace


def run(folder: Path, scale: float) -> Iterator[tuple[str, str]]:
    steps = int(10_000 * scale)
    for shape, orders in (("one order", 1), ("a new order every four steps", steps)):
        request, started = long_trace(steps, orders).finished(), time.monotonic()
        built = trajectories(request)
        yield f"{built.steps.num_rows:,} steps, {shape}: rebuilt", f"{time.monotonic() - started:.2f} s"
        seconds = {}
        for kind, options in RULES.items():
            evaluator = Evaluator(parse(json.dumps({"contract": "long", "rules": [{"id": "rule", kind: options}]})))
            started = time.monotonic()
            findings = evaluator.check(evaluator.select(built.runs), built.steps).findings
            seconds[kind] = time.monotonic() - started
            assert not any(findings["crashed"].to_pylist()), kind
        slowest = sorted(seconds, key=seconds.get, reverse=True)[:3]
        yield f"the slowest of {len(RULES)} rule kinds", ", ".join(f"{kind} {seconds[kind]:.2f} s" for kind in slowest)
