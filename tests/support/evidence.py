"""Small releases for the evidence checks."""

from tests.support.pipeline import contract, gate, ingest, report
from tests.support.spans import START, Trace

LOOKUP = ("lookup_order", {"order_id": "A-1"}, {"order_id": "A-1", "eligible_amount": 49})
REFUND = ("issue_refund", {"order_id": "A-1", "amount": 49}, {"status": "ok"})
DELETE = ("delete_order", {"order_id": "A-1"}, {"status": "ok"})
NO_DELETES = {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete_order"}
ONE_REFUND = {"id": "one-refund", "severity": "blocker", "at_most_once": {"tool": "issue_refund", "key": "order_id"}}
VERIFIED = {"metric": "verified_completion", "min": 0.9, "basis": "point"}


def run(name, *calls, release="v1", answer=None, resource=None, start=START, **attributes):
    """An attribute is given without `eval.`, and with `_` for each dot, or in a `more` mapping."""
    more = attributes.pop("more", {})
    own = {"eval.task.id": name} | {f"eval.{key.replace('_', '.')}": value for key, value in attributes.items()}
    trace = Trace(name, release, own | more, resource or {}, start)
    for call in calls:
        trace.tool(*call)
    if answer:
        trace.model(answer, tokens=(1, 1))
    return trace


def load(store, *traces, failed=()):
    ingest(store, *(trace.finished() for trace in traces))
    report(store, *({"run_id": trace.run_id, "passed": trace.run_id not in failed} for trace in traces))


def decide(store, *rules, release="v1", keys=None, **options):
    given = {"rules": list(rules), "outcome": {"require": "goal_state"}, "gates": [VERIFIED]} | (keys or {})
    return gate(store, contract(**given), release, **options)


def concerns(found):
    """The decision, the ids of the doubts, and the ids of the warnings."""
    doubts = [reason["id"] for reason in found["gates"] if reason["metric"] == "evidence"]
    return found["decision"], doubts, [warning["id"] for warning in found["warnings"]]


CLEAN = ("pass", [], [])
