"""Five rules on each run of standard input. Prints the CPU time, from messages in memory to verdicts."""

import json
import sys
import time

from invariant.analyzer import LocalPolicy

POLICY = """
from invariant import count

raise "tools" if:
    (call: ToolCall)
    not (call.function.name in ["lookup_order", "get_policy", "issue_refund", "notify"])

raise "first" if:
    (lookup: ToolCall) -> (refund: ToolCall)
    lookup is tool:lookup_order
    refund is tool:issue_refund
    lookup.function.arguments.order_id != refund.function.arguments.order_id

raise "grounded" if:
    (found: ToolOutput) -> (refund: ToolCall)
    found is tool:lookup_order
    refund is tool:issue_refund
    not (refund.function.arguments.order_id in found.content)

raise "once" if:
    (first: ToolCall) -> (second: ToolCall)
    first is tool:issue_refund
    second is tool:issue_refund
    first.function.arguments.order_id == second.function.arguments.order_id

raise "calls" if:
    count(min=7):
        (call: ToolCall)
"""


def messages(spans):
    for call in (span["attributes"] for span in spans if span["name"].startswith("execute_tool")):
        id_, arguments = call["gen_ai.tool.call.id"], json.loads(call["gen_ai.tool.call.arguments"])
        function = {"name": call["gen_ai.tool.name"], "arguments": arguments}
        yield {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": id_, "type": "function", "function": function}],
        }
        yield {"role": "tool", "tool_call_id": id_, "content": call["gen_ai.tool.call.result"]}


policy = LocalPolicy.from_string(POLICY)
runs = [list(messages(spans)) for spans in json.load(sys.stdin)]
started = time.process_time()
broken = sum(bool(policy.analyze(run).errors) for run in runs)
print(time.process_time() - started)
assert broken == len(runs) // 100
