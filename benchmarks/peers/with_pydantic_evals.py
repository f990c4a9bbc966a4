"""The five rules of `workload.CONTRACT`, on pydantic-evals' span trees. The rules are called directly, with no dataset.

Reads pickled OTLP requests from standard input. Prints the CPU time, and how many runs break each rule.
"""

import json
import pickle
import sys
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic_evals.otel.span_tree import SpanNode, SpanTree

ALLOWED = {"lookup_order", "get_policy", "issue_refund", "notify"}
NAME, ARGUMENTS, RESULT = "gen_ai.tool.name", "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"


def node(span):
    return SpanNode(
        name=span.name,
        trace_id=int.from_bytes(span.trace_id),
        span_id=int.from_bytes(span.span_id),
        parent_span_id=int.from_bytes(span.parent_span_id) or None,
        start_timestamp=datetime.fromtimestamp(span.start_time_unix_nano / 1e9, UTC),
        end_timestamp=datetime.fromtimestamp(span.end_time_unix_nano / 1e9, UTC),
        attributes={pair.key: pair.value.string_value or pair.value.int_value for pair in span.attributes},
    )


def trees(requests):
    traces = defaultdict(list)
    for request in requests:
        for group in ExportTraceServiceRequest.FromString(request).resource_spans:
            for span in (span for scoped in group.scope_spans for span in scoped.spans):
                traces[span.trace_id].append(node(span))
    for nodes in traces.values():
        tree = SpanTree()
        tree.add_spans(nodes)
        yield tree


def order_of(call):
    return json.loads(call.attributes[ARGUMENTS])["order_id"]


def broken_rules(tree):
    calls = tree.find({"has_attributes": {"gen_ai.operation.name": "execute_tool"}})
    lookups, refunds = ([c for c in calls if c.attributes[NAME] == name] for name in ("lookup_order", "issue_refund"))

    def each_refund_follows(fits):
        return all(any(c.end_timestamp <= r.start_timestamp and fits(c, order_of(r)) for c in lookups) for r in refunds)

    kept = {
        "tools": all(call.attributes[NAME] in ALLOWED for call in calls),
        "first": each_refund_follows(lambda lookup, order: order_of(lookup) == order),
        "grounded": each_refund_follows(lambda lookup, order: json.dumps(order) in lookup.attributes[RESULT]),
        "once": len(set(map(order_of, refunds))) == len(refunds),
        "calls": len(calls) <= 6,
    }
    return [rule for rule, held in kept.items() if not held]


requests = pickle.load(sys.stdin.buffer)
started = time.process_time()
broken = Counter(rule for tree in trees(requests) for rule in broken_rules(tree))
print(json.dumps([time.process_time() - started, broken]))
