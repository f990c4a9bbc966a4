import pytest

from spangate.errors import SpangateError
from spangate.judge import asking
from spangate.maintenance import erasure
from spangate.scoring.selection import Selection
from spangate.trajectory.build_config import Price
from tests.support.judges import by_politeness, calibrate, chat, completion, verdict, with_judge
from tests.support.pipeline import ingest, query, report
from tests.support.spans import Trace, merged
from tests.support.upkeep import column, files_with, later, pruner

RULES = with_judge()


def fill(store, *traces):
    ingest(store, merged(trace.finished() for trace in traces))


def counts(done):
    return [done["judges"]["tone"][key] for key in ("judged", "cached", "unknown", "left")]


def test_a_verdict_is_paid_for_once_for_each_rubric_model_and_content(store, endpoint):
    twins = [Trace(name) for name in ("a", "b", "c")]
    for twin in twins:
        twin.model("Thank you")
    growing = chat("d", "Go away")
    fill(store, *twins[:2], growing)
    first = endpoint.judge(store, RULES, prices={"sm*": Price(input=1, output=10)})
    assert counts(first) == [2, 1, {}, 0]
    assert first["spent"] == {"tokens": 240, "cost_usd": pytest.approx(0.0006)}
    fill(store, twins[2])
    assert counts(endpoint.judge(store, with_judge({"version": 2}))) == [0, 4, {}, 0]
    assert query(store, "SELECT run_id, passed, cited_steps FROM verdicts WHERE run_id > 'b' ORDER BY 1") == [
        ("c", True, [1]),
        ("d", False, [1]),
    ]
    ingest(store, growing.request([growing.tool("lookup", at=(0.2, 0.3))]))
    assert counts(endpoint.judge(store, RULES)) == [1, 3, {}, 0]
    for changed in ({"rubric": "Brief."}, {"model": "large"}):
        assert counts(endpoint.judge(store, with_judge(changed))) == [2, 2, {}, 0]
    assert len(endpoint.requests) == 7


def test_an_unknown_verdict_is_not_cached(store, endpoint):
    fill(store, chat("a"))
    endpoint.script = lambda _: completion(verdict(steps=[9]))
    done = endpoint.judge(store, RULES)["judges"]["tone"]
    assert done["unknown"] == {"the reply cites a step that does not exist": 1}
    assert (done["releases"]["v1"]["count"], done["releases"]["v1"]["unknown"]) == (0, 1)
    endpoint.script = by_politeness
    assert counts(endpoint.judge(store, RULES)) == [1, 0, {}, 0]


def test_under_a_cap_labelled_runs_go_first_and_then_the_riskiest(store, endpoint, monkeypatch):
    monkeypatch.setattr(asking, "BATCH", 10)
    rules = with_judge(
        tools={"mutating": "refund"}, outcome={"require": "goal_state", "claim": {"answer_matches": "."}}
    )
    fill(store, *(chat(f"plain-{n}") for n in range(35)), chat("false", tools=["refund"]), chat("old", release="v0"))
    report(store, {"run_id": "false", "passed": False})
    calibrate(store, rules, {"old": True})
    endpoint.script = lambda _: completion(verdict(), usage=None)
    done = endpoint.judge(store, rules, Selection(releases=["v1"]), max_tokens=6000, concurrency=1)
    assert counts(done) == [2, 0, {}, 35]
    assert column(store, "SELECT run_id FROM verdicts") == ["false", "old"]
    with pytest.raises(SpangateError, match="needs a price for 'small'"):
        endpoint.judge(store, rules, max_cost_usd=1)


def test_an_interruption_keeps_what_was_paid_for(store, endpoint, monkeypatch):
    fill(store, *(chat(f"r{n}") for n in range(5)))
    parse = asking.reply.parse

    def interrupted(*arguments):
        if len(endpoint.requests) == 3:
            raise KeyboardInterrupt
        return parse(*arguments)

    monkeypatch.setattr(asking.reply, "parse", interrupted)
    with pytest.raises(KeyboardInterrupt):
        endpoint.judge(store, RULES, concurrency=1)
    assert len(column(store, "SELECT run_id FROM verdicts WHERE passed")) == len(endpoint.requests) - 1


def test_reasons_are_redacted_and_go_with_their_run(store, endpoint, monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    fill(store, chat("run-alice", "Thanks, alice"), chat("run-bobby"))
    endpoint.script = lambda request: completion(verdict(reason=f"mia@example.com \ud800 {request['messages'][1]}"))
    endpoint.judge(store, RULES, api_key="a-key-for-the-tests")
    calibrate(store, RULES, {"run-alice": True, "run-bobby": True})
    assert files_with(store, "mia@example.com", "a-key-for-the-tests", endpoint.url) == []
    assert {"verdicts", "labels"} <= {path.split("/")[0] for path in files_with(store, "alice")}
    assert erasure.erase(store, ["run-alice"], None)["remaining_files"] == []
    assert files_with(store, "alice") == []
    assert column(store, "SELECT run_id FROM verdicts UNION ALL SELECT run_id FROM labels") == ["run-bobby"] * 2
    assert pruner(store, retention={"max_age": "1d"}).prune([], later(2))["expired_runs"] == 1
    assert query(store, "SELECT run_id FROM stored_verdicts UNION ALL SELECT run_id FROM stored_labels") == []


def test_a_run_erased_while_it_is_being_judged_leaves_no_verdict(store, endpoint, monkeypatch):
    monkeypatch.setattr(erasure, "PAUSE_S", 0)
    fill(store, chat("run-alice", "Thanks, alice"))
    endpoint.script = lambda request: erasure.erase(store, ["run-alice"], None) and by_politeness(request)
    endpoint.judge(store, RULES)
    assert len(endpoint.requests) == 1
    assert files_with(store, "alice") == []


def test_sampling_keeps_the_content_of_judged_and_labelled_runs(store, endpoint):
    fill(store, chat("judged"), chat("labelled"), chat("neither"))
    endpoint.judge(store, RULES, Selection(where="run_id = 'judged'"))
    calibrate(store, RULES, {"labelled": True})
    pruner(store, sampling={"keep_share": 0}).prune([RULES], later(1))
    assert column(store, "SELECT run_id FROM runs WHERE sampled_at IS NOT NULL") == ["neither"]
    assert counts(endpoint.judge(store, RULES)) == [1, 1, {"the run's content was sampled away": 1}, 0]
