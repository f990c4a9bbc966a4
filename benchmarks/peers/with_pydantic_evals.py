"""Two span queries on each run of standard input. Prints the CPU time, from spans in memory to verdicts."""

import json
import sys
import time
from datetime import UTC, datetime

from pydantic_evals.otel.span_tree import SpanNode, SpanTree

ALLOWED = ["lookup_order", "get_policy", "issue_refund", "notify"]
OTHER_TOOL = {
    "has_attributes": {"gen_ai.operation.name": "execute_tool"},
    "not_": {"or_": [{"has_attributes": {"gen_ai.tool.name": name}} for name in ALLOWED]},
}
LOOKED_UP = {"name_equals": "invoke_agent", "some_child_has": {"has_attributes": {"gen_ai.tool.name": "lookup_order"}}}


def node(span):
    times = (datetime.fromtimestamp(span[end] / 1e9, UTC) for end in ("start", "end"))
    return SpanNode(
        name=span["name"],
        trace_id=span["trace"],
        span_id=span["id"],
        parent_span_id=span["parent"] or None,
        attributes=span["attributes"],
        **dict(zip(("start_timestamp", "end_timestamp"), times, strict=True)),
    )


runs = json.load(sys.stdin)
started = time.process_time()
for spans in runs:
    tree = SpanTree()
    tree.add_spans([node(span) for span in spans])
    assert not tree.any(OTHER_TOOL) and tree.any(LOOKED_UP)
print(time.process_time() - started)
