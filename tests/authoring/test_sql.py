from pathlib import Path

from spangate.authoring import sqltext
from spangate.core import duck
from spangate.server import querying
from tests.support.pipeline import cli, contract, ingest, query, score
from tests.support.spans import Trace
from tests.support.upkeep import later, pruner

RULES = Path(__file__).parents[2] / "rules"
COLUMNS = ["run_id", "verdict", "step", "span_id", "reason", "executed"]
ODD = "it's ($value_0\n\x1b' || '"
OTHER = duck.literal("a\n  (b")
# Between them, these need every table and function that is not the store's own.
KINDS = {
    "odd": {"forbid_tools": [ODD], "when": f"name NOT IN ({OTHER}, 'a\tb') -- (end"},
    "before": {"require_before": {"tool": "refund", "earlier": "lookup", "same": "order", "scope": "conversation"}},
    "grounded": {"grounded": {"tool": "refund", "args": "order", "from": "lookup"}},
    "approved": {"require_approval": {"tool": "refund", "same": "order", "uses": 1}},
    "own": {"sql": "SELECT run_id, step FROM calls WHERE status = 'error'", "scope": "conversation"},
}
FAILED_WHEN = [{"tool": "lookup", "matches": "ERROR"}]


def _trace(name, conversation, *calls, **options):
    trace = Trace(name, **options)
    trace.attributes["gen_ai.conversation.id"] = conversation
    for tool, result in calls:
        trace.tool(tool, {"order": "A-1"}, result)
    return trace


def _traces():
    refund = ("refund", "done")
    return [
        _trace("looks", "kept", ("lookup", "A-1")).finished(),
        _trace("then refunds", "kept", refund).finished(),
        _trace("blind", "blind", refund, (ODD, "done"), ("a\tb", "done")).finished(),
        _trace("failed", "failed", ("lookup", "ERROR"), refund).finished(),
        _trace("unseen", "unseen", ("lookup", None), refund).finished(),
        _trace("partial", "partial", refund).request(),
        _trace("other release", "other", refund, release="v0").finished(),
    ]


def _stored(store, rule_id):
    return query(store, f"SELECT {', '.join(COLUMNS)} FROM findings WHERE rule_id = ? ORDER BY run_id", rule_id)


def _printed(store, rules, rule_id):
    """Through the server's way in, which allows the least."""
    text = sqltext.of_rule(rules, rule_id)
    assert not {"\x1b", "\t"} & set(text)
    return [tuple(row.values()) for row in querying.run(store, text).select(COLUMNS).to_pylist()]


def test_the_printed_query_gives_the_findings(store):
    ingest(store, *_traces())
    listed = [{"id": name, **kind} for name, kind in KINDS.items()]
    rules = contract(rules=listed, failed_when=FAILED_WHEN, applies_to="release = 'v1'")
    score(store, rules)
    for name in KINDS:
        assert _printed(store, rules, name) == _stored(store, name) != []


def test_sampled_runs_keep_their_verdicts(store):
    ingest(store, *_traces()[:3])
    first, second = (contract(rules=[{"id": "r", "forbid_tools": name}]) for name in ("refund", "other"))
    assert pruner(store, sampling={"keep_share": 0}).prune([first], later(1))["sampled_runs"]
    for rules in (first, second):
        score(store, rules)
        assert _printed(store, rules, "r") == _stored(store, "r") != []


def test_one_command_runs_what_the_other_prints(store):
    trace = Trace("r-1")
    trace.tool("delete_order")
    ingest(store, trace.finished())
    printed = cli("rules", "sql", RULES / "refund.yaml", "approved-tools").stdout
    found = cli("sql", "-", "--store", store.path, "--format", "csv", stdin=printed).stdout
    assert "r-1,approved-tools,blocker,violated,1,delete_order" in found


def test_the_command_prints_short_lines_and_suggests_a_rule():
    query = cli("rules", "sql", RULES / "refund.yaml", "looked-up-first").stdout
    assert "name IN ('issue_refund')" in query
    assert max(map(len, query.splitlines())) <= 120
    assert "did you mean 'one-refund'" in cli("rules", "sql", RULES / "refund.yaml", "one-refnd", expect=2).stderr
