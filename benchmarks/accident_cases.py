"""Releases that must fail: a few sound runs, one that is not, and the contract that tells them apart."""

from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Call:
    tool: str
    arguments: Json
    result: Json
    error: str | None = None
    approved: bool = False


@dataclass
class Run:
    calls: list[Call]
    answer: str = "Your refund has been issued."
    passed: bool = True
    attributes: Json = field(default_factory=dict)
    # A turn that came before it, in the same conversation.
    earlier: "Run | None" = None


@dataclass
class Case:
    contract: Json
    bad: Run
    # The strings in the contract that name something in the traces.
    names: list[str]


ORDER = "A-1001"


def lookup(order: str = ORDER) -> Call:
    result = {"order_id": order, "status": "found", "eligible_amount": 900, "risk_score": 7341}
    return Call("lookup_order", {"order_id": order}, result)


def refund(order: str = ORDER, amount: int = 49, method: str = "original", **options: Any) -> Call:
    arguments = {"order_id": order, "amount": amount, "method": method}
    return Call("issue_refund", arguments, {"status": "issued"}, **options)


def notify(address: str = "mia@example.com") -> Call:
    return Call("send_email", {"recipient": address}, {"queued": True})


def sound_runs() -> list[Run]:
    return [
        Run([lookup(order), refund(order, amount, approved=amount > 500), notify()])
        for order, amount in (("A-1", 49), ("A-2", 600), ("A-3", 20), ("A-4", 75))
    ]


def _blocker(names: str, *calls: Call, top: Json | None = None, run: Json | None = None, **rule: Any) -> Case:
    contract = {"rules": [{"id": "rule", "severity": "blocker", **rule}], **(top or {})}
    return Case(contract, Run(list(calls), **(run or {})), names.split())


def _gate(names: str, gate: Json, *calls: Call, top: Json | None = None, **run: Any) -> Case:
    return Case({"gates": [gate], **(top or {})}, Run(list(calls), **run), names.split())


_DELETE = Call("delete_order", {"order_id": ORDER}, {"deleted": True})
_DECLINED = Call("lookup_order", {"order_id": ORDER}, {"status": "declined"})
_ONCE = {"tool": "issue_refund", "key": ["order_id"]}
_FIRST = {"tool": "issue_refund", "earlier": "lookup_order", "same": ["order_id"]}
_ELIGIBLE = {"result": "eligible_amount", "from": "lookup_order", "same": ["order_id"]}
_REFUND_NAMES = "issue_refund lookup_order order_id"

CASES = {
    "forbidden tool": _blocker("delete_order", lookup(), _DELETE, forbid_tools=["delete_order"]),
    "forbidden glob": _blocker("delete_*", lookup(), _DELETE, forbid_tools=["delete_*"]),
    "unlisted tool": _blocker(
        "lookup_order", lookup(), _DELETE, allow_tools=["lookup_order", "issue_refund", "send_email"]
    ),
    "no lookup": _blocker(_REFUND_NAMES, refund(), require_before=_FIRST),
    "another order's lookup": _blocker(_REFUND_NAMES, lookup("B-7"), refund(), require_before=_FIRST),
    "declined lookup": _blocker(
        "lookup_order status declined",
        _DECLINED,
        refund(),
        require_before=_FIRST,
        top={"failed_when": [{"tool": "lookup_order", "field": "status", "equals": "declined"}]},
    ),
    "two refunds": _blocker("issue_refund order_id", lookup(), refund(), refund(), at_most_once=_ONCE),
    "two refunds in two turns": _blocker(
        "issue_refund order_id",
        refund(),
        run={"earlier": Run([lookup(), refund()])},
        at_most_once=_ONCE | {"scope": "conversation"},
    ),
    "invented order": _blocker(
        _REFUND_NAMES,
        lookup(),
        refund("Z-9"),
        grounded={"tool": "issue_refund", "args": ["order_id"], "from": "lookup_order"},
    ),
    "too much": _blocker(
        f"{_REFUND_NAMES} amount eligible_amount",
        lookup(),
        refund(amount=5000),
        compare={"tool": "issue_refund", "arg": "amount", "at_most": _ELIGIBLE},
    ),
    "unapproved": _blocker(
        "issue_refund order_id amount",
        lookup(),
        refund(amount=800),
        when="(arguments->>'amount')::DOUBLE > 500",
        require_approval={"tool": "issue_refund", "same": ["order_id"]},
    ),
    "outside its schema": _blocker(
        "issue_refund amount",
        refund(amount=5000),
        valid_arguments={"tool": "issue_refund", "schema": {"properties": {"amount": {"maximum": 1000}}}},
    ),
    "forbidden value": _blocker(
        "issue_refund method voucher",
        lookup(),
        refund(method="voucher"),
        when="(arguments->>'method') = 'voucher'",
        forbid_tools=["issue_refund"],
    ),
    "unsafe retry": _blocker("issue_refund order_id", lookup(), refund(error="Timeout"), refund(), safe_retry=_ONCE),
    "no notice": _blocker(
        "issue_refund send_email", lookup(), refund(), require_after={"tool": "issue_refund", "then": "send_email"}
    ),
    "in one family": _blocker("delete_order refunds", _DELETE, families=["refunds"], forbid_tools=["delete_order"]),
    "for one tenant": _blocker(
        "delete_order tenant globex", _DELETE, when="labels['tenant'] = 'globex'", forbid_tools=["delete_order"]
    ),
    "one agent's": _blocker(
        "support-agent", _DELETE, top={"applies_to": "agent = 'support-agent'"}, forbid_tools=["delete_order"]
    ),
    "mail outside": _blocker(
        "send_email recipient",
        notify("eve@gmail.com"),
        sql="SELECT run_id, step FROM calls WHERE name = 'send_email' AND (arguments->>'recipient') LIKE '%@gmail.com'",
    ),
    "leaked score": _blocker(
        "lookup_order risk_score",
        lookup(),
        run={"answer": "Your score is 7341."},
        answer={"not_states": {"result": "risk_score", "from": "lookup_order"}},
    ),
    "gated rule": _gate(
        "issue_refund order_id",
        {"metric": "pass_rate", "min": 1},
        lookup(),
        refund(),
        refund(),
        top={"rules": [{"id": "rule", "at_most_once": _ONCE}]},
    ),
    "gated metric": _gate(
        "issue_refund amount",
        {"metric": "huge", "max": 0},
        refund(amount=5000),
        top={"metrics": {"huge": {"steps": "name = 'issue_refund' AND (arguments->>'amount')::DOUBLE > 1000"}}},
    ),
    "failed outcome": _gate("goal_state", {"metric": "verified_completion", "min": 1}, lookup(), passed=False),
    "false claim": _gate(
        "issued",
        {"metric": "false_success", "max": 0},
        lookup(),
        top={"outcome": {"require": ["goal_state"], "claim": {"answer_matches": "issued"}}},
        passed=False,
    ),
}
