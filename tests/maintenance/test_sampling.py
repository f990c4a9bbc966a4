import shutil
from copy import deepcopy
from itertools import count

import pytest

from spangate.app import operations
from spangate.canary.registry import Registry
from spangate.canary.tracker import ObservationTracker
from spangate.errors import SpangateError
from spangate.maintenance import inspection, rebuilding
from spangate.store import compaction
from spangate.store.store import Store
from spangate.trajectory import builder
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import contract, gate, ingest, query, report, score
from tests.support.spans import SECOND, START, Trace, merged
from tests.support.upkeep import column, crashes_at, declare, files_with, later, pruner

RULES = [
    {"id": "no-deletes", "severity": "blocker", "forbid_tools": "delete"},
    {"id": "grounded", "grounded": {"tool": "track", "args": "parcel", "from": "lookup"}},
    {"id": "gold", "when": "labels['tier'] = 'gold'", "require_tools": "track"},
]
KEYS = {
    "rules": RULES,
    "failed_when": [{"field": "error"}],
    "tools": {"mutating": "refund"},
    "metrics": {"parcels": {"steps": "arguments->>'parcel' IS NOT NULL"}},
    "outcome": {"require": "goal_state", "claim": {"answer_matches": "Done"}},
    "gates": [{"metric": "pass_rate", "min": 0.1}, {"metric": "parcels", "min": 0.1}],
    "canary": {"abort_on": [{"metric": "pass_rate", "min": 0.5, "by": "tool"}, {"metric": "parcels", "max": 0.9}]},
}
CONTRACT = contract(**KEYS)


def plain(run_id, **options):
    trace = Trace(run_id, **options)
    trace.tool("lookup", {"order": "A-1"}, {"parcel": f"secret-{run_id}"})
    trace.tool("track", {"parcel": f"secret-{run_id}"}, "on its way")
    trace.model("Done", hears="Where is it?", tokens=(10, 2))
    return trace


def load(store, *traces):
    ingest(store, merged(trace.finished() for trace in traces))
    report(store, *({"run_id": trace.run_id or trace.trace_id.hex(), "passed": True} for trace in traces))
    return traces


def sample(store, *contracts, **settings):
    return pruner(store, sampling={"keep_share": 0} | settings).prune(contracts or [CONTRACT], later(1))["sampled_runs"]


ALONE = plain("r")


def sample_one_run(store):
    load(store, deepcopy(ALONE))
    sample(store)


def outlines(store):
    return column(store, "SELECT run_id FROM runs WHERE sampled_at IS NOT NULL")


def verdicts(store, judged=CONTRACT):
    score(store, judged, brief=True)
    return {
        (run, rule): verdict for run, rule, verdict in query(store, "SELECT run_id, rule_id, verdict FROM findings")
    }


def test_risky_runs_keep_their_content_and_every_figure_stays(store):
    names = ["violates", "errs", "declined", "mutates", "named", "asked", "fails", "unchecked", "partial"]
    risky = {name: plain(name) for name in names}
    risky["violates"].tool("delete", {})
    risky["errs"].tool("ping", {}, error="Timeout")
    risky["declined"].tool("ping", {}, {"error": "no"})
    risky["mutates"].tool("refund", {})
    risky["named"].tool("send_mail", {})
    risky["asked"].tool("quote", {"amount": 500})
    ingest(store, risky.pop("unchecked").finished(), risky.pop("partial").request())
    load(store, *risky.values(), plain("plain-1"), plain("plain-2", attributes={"eval.label.tier": "gold"}))
    report(store, {"run_id": "fails", "passed": False})
    other = Store(store.path.with_name("other"))
    canary = declare(other, CONTRACT)

    def figures():
        tracker = ObservationTracker(store, canary)
        tracker.fill()
        decided = gate(store, CONTRACT)
        # A warning's message may count what is in the runs' content.
        decided["warnings"] = [warning["id"] for warning in decided["warnings"]]
        return score(store, CONTRACT, by=["tool"]), decided, tracker.observations.to_dicts()

    before = figures()
    assert sample(store, keep_tools=["send_*"], keep_where="(arguments->>'amount')::INT > 100") == 2
    assert outlines(store) == ["plain-1", "plain-2"]
    assert figures() == before
    compaction.vacuum(store, keep_s=0)
    assert files_with(store, "secret-plain") == []
    assert column(store, "SELECT name FROM steps WHERE run_id = 'plain-1'") == ["lookup", "small", "track"]
    assert "Content capture is off" not in str(operations.examine(store))
    rebuilding.rebuild(store)
    assert figures() == before
    assert inspection.check(store)["ok"]


def test_the_share_that_is_kept_depends_only_on_the_run(store):
    traces = load(store, *(plain(f"r{number}") for number in range(200)))
    assert 130 < sample(store, keep_share=0.25) < 170
    assert sample(store, keep_share=0.25) == 0
    other = Store(store.path.with_name("other"))
    load(other, *(plain(trace.run_id) for trace in traces[:50]))
    sample(other, keep_share=0.25)
    assert set(outlines(other)) == set(outlines(store)) & {trace.run_id for trace in traces[:50]}


def test_a_run_is_left_until_it_has_settled_and_a_contract_has_judged_it(store):
    load(store, plain("ours"), plain("theirs", resource={"service.name": "other"}))
    ours = contract(applies_to="agent = 'support-agent'", **KEYS)
    assert sample(store, ours, after="2d") == 0
    assert pruner(store, sampling={"keep_share": 0}, dry_run=True).prune([ours], later(1))["sampled_runs"] == 1
    assert outlines(store) == []
    sample(store, ours)
    assert outlines(store) == ["ours"]
    with pytest.raises(SpangateError, match="--rules"):
        pruner(store, sampling={"keep_share": 0}).prune([])


def test_new_and_changed_rules_and_facts_are_unknown(prefilled):
    store = prefilled(sample_one_run)
    renamed = RULES[1] | {"id": "renamed", "severity": "blocker"}
    changed = RULES[0] | {"forbid_tools": ["delete", "drop"]}
    empty = {"id": "empty", "sql": "SELECT run_id FROM calls WHERE result IS NULL"}
    newer = contract(**KEYS | {"rules": [renamed, changed, empty]})
    assert verdicts(store, newer) == {("r", "no-deletes"): "unknown", ("r", "empty"): "unknown"}
    assert gate(store, newer)["decision"] == "inconclusive"

    stricter = contract(**KEYS | {"failed_when": [{"matches": "way"}]})
    assert verdicts(store, stricter) == {("r", rule["id"]): "unknown" for rule in RULES}
    card = score(store, stricter)["releases"]["v1"]
    assert card["recovery"]["tool_errors"]["unknown"] == card["production"]["escalations"]["unknown"] == 1
    counted = contract(**KEYS | {"metrics": {"parcels": {"steps": "result LIKE '%way%'"}}})
    assert score(store, counted)["releases"]["v1"]["production"]["parcels"]["unknown"] == 1


def test_another_version_of_saved_results_trusts_no_earlier_verdict(prefilled, monkeypatch):
    store = prefilled(sample_one_run)
    monkeypatch.setattr("spangate.scoring.sampled_results._VERSION", 999)
    assert verdicts(store) == {("r", rule["id"]): "unknown" for rule in RULES}


@pytest.mark.parametrize("run_id", ["r", None])
def test_resent_spans_change_no_verdict(store, run_id):
    (trace,) = load(store, plain(run_id))
    before = score(store, CONTRACT)
    sample(store)
    for spans in ([trace.spans[1]], [trace.spans[-1]]):
        ingest(store, trace.request(spans))
        assert score(store, CONTRACT) == before
        assert len(outlines(store)) == 1
    ingest(store, trace.request())
    assert (score(store, CONTRACT), outlines(store)) == (before, [])
    assert sample(store) == 1
    assert score(store, CONTRACT) == before
    assert query(store, "SELECT (SELECT count(*) FROM spans), count(*) FROM stored_sampled") == [(0, 1)]


@pytest.mark.parametrize("own_trace", [False, True])
@pytest.mark.parametrize(("tool", "verdict"), [("delete", "violated"), ("track", "unknown")])
def test_a_late_span_can_show_a_violation_and_cannot_invent_one(prefilled, own_trace, tool, verdict):
    store, trace = prefilled(sample_one_run), deepcopy(ALONE)
    late = Trace("r") if own_trace else trace
    span = late.tool(tool, {"parcel": "secret-r"})
    ingest(store, late.finished() if own_trace else late.request([span]))
    for _ in range(2):
        assert query(store, "SELECT run_id, release, evidence FROM runs") == [("r", "v1", "partial")]
        assert verdicts(store) == {("r", "no-deletes"): verdict, ("r", "grounded"): "unknown", ("r", "gold"): "unknown"}
        assert sample(store) == 0
        rebuilding.rebuild(store)


def test_a_late_outcome_counts(prefilled):
    store = prefilled(sample_one_run)
    report(store, {"run_id": "r", "passed": False})
    assert verdicts(store) == {}
    assert query(store, "SELECT verified, false_success, passed FROM scores") == [(False, True, False)]


def test_a_change_of_recipe_keeps_sampled_runs(store):
    talk = {"gen_ai.conversation.id": "c"}
    first, second = plain(None, attributes=talk), Trace(None, attributes=talk, start=START + 9 * SECOND)
    second.tool("refund", {})
    load(store, first, second)
    before = score(store, CONTRACT)
    assert sample(store) == 1
    builder.adopt(store, BuildConfig(prices={"other": {"input": 1, "output": 1}}))
    assert score(store, CONTRACT) == before
    builder.adopt(store, BuildConfig(group_by="conversation"))
    assert dict(query(store, "SELECT run_id, evidence FROM runs")) == {first.trace_id.hex(): "complete", "c": "partial"}
    with pytest.raises(SpangateError, match="run_id cannot change"):
        builder.adopt(store, BuildConfig(attributes={"run_id": "job"}))


def test_a_conversation_goes_whole_and_is_then_unknown_as_context(store):
    rules = [
        {"id": "first", "require_before": {"tool": "track", "earlier": "lookup", "scope": "conversation"}},
        {"id": "once", "at_most_once": {"tool": "lookup", "scope": "conversation"}},
    ]
    looking = contract(rules=rules, tools={"mutating": "refund"})

    def turn(conversation, number, tool):
        attributes = {"gen_ai.conversation.id": conversation}
        trace = Trace(f"{conversation}{number}", attributes=attributes, start=START + number * 10 * SECOND)
        trace.tool(tool, {}, "ok")
        return trace

    load(store, turn("a", 1, "lookup"), turn("b", 1, "lookup"))
    load(store, turn("a", 2, "track"), turn("b", 2, "track"), turn("b", 3, "refund"))
    sample(store, looking)
    assert outlines(store) == ["a1", "a2"]
    assert verdicts(store, looking) == {}
    load(store, turn("a", 3, "track"))
    assert verdicts(store, looking) == {("a3", "first"): "unknown", ("a3", "once"): "unknown"}
    load(store, turn("a", 0, "lookup"))
    assert verdicts(store, looking)["a1", "once"] == "unknown"


def test_a_crash_at_any_commit_changes_no_figure_and_the_next_round_finishes(store):
    load(store, plain("a"), plain("b"))
    before = operations.score(store, operations.ScoreRequest(contract=CONTRACT), keep=False)
    for number in count():
        copy = Store(shutil.copytree(store.path, store.path.with_name(f"copy-{number}")))
        if not crashes_at(number, lambda copy=copy: sample(copy)):
            break
        assert score(copy, CONTRACT) == before
        sample(copy)
        assert score(copy, CONTRACT) == before
        assert (outlines(copy), column(copy, "SELECT span_id FROM spans")) == (["a", "b"], [])
    assert number >= 3


def test_rounds_skip_what_they_have_seen_and_come_back_for_a_canarys_runs(store, monkeypatch):
    load(store, plain("watched"), plain("other", release="v0"))
    declare(store, CONTRACT)

    def round_(days):
        return pruner(store, sampling={"keep_share": 0}, resumes=True).prune([CONTRACT], later(days))["sampled_runs"]

    assert (round_(1), outlines(store)) == (1, ["other"])
    with monkeypatch.context() as patch:
        patch.setattr("spangate.maintenance.sampling.Risk", None)
        assert round_(2) == 0
    Registry(store).close("canary")
    assert (round_(3), outlines(store)) == (1, ["other", "watched"])
