import random

import pytest

from tests.support.pipeline import ingest, one_run, query, trajectories
from tests.support.spans import SECOND, START, Trace


def test_identity_comes_from_spans_then_from_the_resource():
    attributes = {
        "gen_ai.agent.version": "v9",
        "session.id": "s",
        "user.id": 7,
        "eval.trial": 0,
        "eval.label.tier": "gold",
    }
    resource = {
        "deployment.environment.name": "prod",
        "eval.label.tier": "any",
        "eval.label.region": "eu",
        "eval.cohort": "c",
    }
    trace = Trace("r", attributes=attributes | {"eval.claimed_success": False}, resource=resource)
    run, _ = one_run(trace.finished())
    expected = {
        "run_id": "r",
        "agent": "support-agent",
        "release": "v9",
        "conversation_id": "s",
        "user_id": "7",
        "trial": 0,
    }
    expected |= {"environment": "prod", "cohort": "c", "task_id": None, "claimed_success": False}
    assert {name: run[name] for name in expected} == expected
    assert run["labels"] == {"region": "eu", "tier": "gold"}


def test_tokens_count_once_and_missing_ones_are_not_zero():
    trace = Trace(attributes={"gen_ai.usage.input_tokens": 124})
    wrapper = trace.model(tokens=(61, 1), at=(0, 1))
    trace.model(tokens=(61, 1), parent=wrapper, at=(0, 1))
    trace.model(tokens=(63, None), more={"gen_ai.usage.cache_read.input_tokens": 60})
    trace.model(error="RateLimitError")
    run, _ = one_run(trace.finished())
    assert (run["model_calls"], run["input_tokens"], run["output_tokens"], run["cost_usd"]) == (
        3,
        124,
        None,
        None,
    )


def test_costs_add_up_whether_sent_as_integers_or_not():
    trace = Trace()
    trace.model(more={"eval.cost.usd": 1})
    trace.tool("search", more={"eval.cost.usd": 0.25})
    assert one_run(trace.finished())[0]["cost_usd"] == 1.25


@pytest.mark.parametrize(
    ("tool", "root", "gap"),
    [
        ({}, {}, None),
        ({}, None, "top span"),
        ({"parent": b"lost one"}, {}, "parent span"),
        ({"dropped_attributes_count": 1}, {}, "dropped"),
        ({}, {"dropped_events_count": 1}, "dropped"),
        ({"start_time_unix_nano": 2**63 + 5}, {}, "time"),
        ({"more": {"eval.step_count": 2}}, {}, "1 of its 2"),
        ({}, {"parent": b"upstream", "flags": 0x301}, None),
        ({}, {"parent": b"upstream", "kind": 2}, None),
        ({}, {"parent": b"an outer", "flags": 0x101}, "top span"),
        ({"span_id": b"its self", "parent": b"its self"}, {}, "parent span"),
    ],
)
def test_what_makes_a_run_partial(tool, root, gap):
    trace = Trace()
    trace.tool("refund", **tool)
    if root is not None:
        trace.root(**root)
    run, steps = one_run(trace.request())
    assert (run["evidence"], len(steps)) == ("partial" if gap else "complete", 1)
    assert gap is None or gap in run["evidence_gap"]


def test_tools_that_nothing_recorded_make_a_run_partial():
    trace = Trace()
    trace.model(more={"gen_ai.response.finish_reasons": ["tool_calls"]})
    trace.model(more={"gen_ai.response.finish_reasons": ["stop"]})
    assert "neither spans nor messages" in one_run(trace.finished())[0]["evidence_gap"]


def test_traces_that_share_a_run_id_are_one_run(store):
    first, second, third = (
        Trace("r", release, start=START + n * 10 * SECOND) for n, release in enumerate(["v1", "v1", "v2"])
    )
    first.tool("approve")
    second.tool("refund")
    ingest(store, second.finished())
    ingest(store, first.finished())
    assert query(store, "SELECT step, name FROM steps ORDER BY 1") == [(1, "approve"), (2, "refund")]
    assert query(store, "SELECT run_id, duration_s, evidence FROM runs") == [("r", 11, "complete")]
    ingest(store, third.finished())
    assert query(store, "SELECT release, steps, evidence_gap FROM runs ORDER BY 1") == [
        ("v1", 2, None),
        ("v2", 0, None),
    ]


def test_one_trace_can_hold_several_runs():
    trace = Trace()
    trace.span("test suite", span_id=trace.root_id, parent=b"", at=(0, 99))
    for run_id in ("a", "b"):
        agent = trace.span("agent", {"gen_ai.operation.name": "invoke_agent", "eval.run.id": run_id}, at=(1, 3))
        trace.tool(f"tool_{run_id}", parent=agent, at=(1, 2))
    built = trajectories(trace.request())
    assert built.runs["duration_s"].to_pylist() == [2, 2]
    assert [(step["run_id"], step["name"]) for step in built.steps.to_pylist()] == [
        ("a", "tool_a"),
        ("b", "tool_b"),
    ]


def test_a_run_inside_an_http_trace_is_the_agents_part():
    trace = Trace(resource={"service.name": "agent"})
    gateway = Trace(release="gw-7", resource={"service.name": "gateway"}, trace_id=trace.trace_id)
    request = gateway.span("POST /chat", parent=b"", at=(-5, 60), dropped_events_count=3)
    trace.tool("lookup")
    trace.root(parent=request)
    run, _ = one_run(trace.request(), gateway.request())
    assert (run["agent"], run["release"], run["duration_s"], run["evidence"]) == (
        "agent",
        "v1",
        1,
        "complete",
    )


def test_a_trace_with_no_agent_is_stored_and_is_no_run(store):
    trace = Trace()
    trace.span("GET /health", parent=b"")
    ingest(store, trace.request())
    assert query(store, "SELECT (SELECT count(*) FROM spans), count(*) FROM runs") == [(1, 0)]


def random_traces(chance):
    for number in range(12):
        trace = Trace(chance.choice([None, "shared", f"r{number}"]), start=START + number * SECOND // 3)
        for turn in range(chance.randint(0, 4)):
            call_id, name = chance.choice([None, "c", f"c{turn}"]), chance.choice("ab")
            trace.model(
                chance.choice([None, f"said {turn}"]),
                asks=[(call_id, name, {"n": turn})],
                reads=[("c", "r")],
                tokens=(5, 1),
            )
            if chance.random() < 0.7:
                at = chance.choice([None, (turn, turn), (0, 2)])
                trace.tool(name, {"n": turn}, "done", call_id=call_id, error=chance.choice([None, "Oops"]), at=at)
        if chance.random() < 0.8:
            trace.root()
        yield trace


@pytest.mark.parametrize("seed", range(4))
def test_splitting_reordering_and_repeating_requests_changes_nothing(store, seed):
    chance = random.Random(seed)
    traces = list(random_traces(chance))
    whole = trajectories(*(trace.request() for trace in traces))
    singles = [trace.request([span]) for trace in traces for span in trace.spans]
    singles += chance.sample(singles, 20)
    chance.shuffle(singles)
    cuts = sorted(chance.sample(range(1, len(singles)), 5))
    for start, end in zip([0, *cuts], [*cuts, len(singles)], strict=True):
        ingest(store, *singles[start:end])

    def comparable(tables):
        rows = [row | {"last_received_at": None, "revision": None} for table in tables for row in table.to_pylist()]
        return sorted(rows, key=lambda row: (row["run_id"], row.get("step")))

    for name in ("runs", "steps"):
        assert comparable(map(store[name].read, store[name].snapshot().files)) == comparable([getattr(whole, name)])


def test_versions_and_provenance_are_recorded():
    columns = {
        "prompt_version": "gen_ai.prompt.version",
        "policy_version": "eval.policy.version",
        "index_version": "eval.index.version",
        "scenario_set_version": "eval.scenario_set.version",
        "environment_snapshot": "eval.environment.snapshot",
        "incident_link": "eval.incident.link",
        "retention_class": "eval.retention.class",
    }
    trace = Trace(attributes={attribute: column for column, attribute in columns.items()})
    trace.model(more={"gen_ai.provider.name": "acme", "gen_ai.response.model": "small-2"})
    run, _ = one_run(trace.finished())
    assert [run[column] for column in columns] == list(columns)
    assert (run["model"], run["provider"], run["framework"], run["dialect"]) == (
        "small-2",
        "acme",
        "tests",
        "otel-genai",
    )


def test_the_tools_hash_follows_the_definitions_and_not_their_spelling():
    def hashed(*tools):
        trace = Trace()
        trace.model(more={"gen_ai.tool.definitions": list(tools)})
        return one_run(trace.finished())[0]["tools_hash"]

    a, b = {"name": "a", "parameters": {"type": "object"}}, {"name": "b"}
    assert hashed(a, b) == hashed(b, {"type": "function", "function": a}) != hashed(a | {"description": "new"}, b)


def test_attributes_under_a_frameworks_metadata_prefix_or_in_its_quotes():
    vercel, mlflow = Trace(), Trace()
    vercel.span("ai", {"ai.operationId": "ai.generateText", "ai.telemetry.metadata.eval.run.id": "r"}, parent=b"")
    mlflow.span("agent", {"mlflow.spanType": '"AGENT"', "eval.run.id": '"r"'}, parent=b"")
    assert [one_run(trace.request())[0]["run_id"] for trace in (vercel, mlflow)] == ["r", "r"]


def test_settings_group_by_conversation_and_map_other_attributes():
    turns = [Trace(attributes={"thread": "c-1", "app.tenant": "north"}) for _ in range(2)]
    mapped = {"conversation_id": "thread", "labels.tenant": ["app.tenant"]}
    run, _ = one_run(*(turn.finished() for turn in turns), group_by="conversation", attributes=mapped)
    assert (run["run_id"], run["labels"], len(run["trace_ids"])) == ("c-1", {"tenant": "north"}, 2)


@pytest.mark.parametrize(
    ("prices", "traced", "cost"),
    [
        ({"sm*": {"input": 2, "cached_input": 1, "output": 10}, "*": {"input": 99, "output": 99}}, None, 0.0026),
        ({"small": {"input": 2, "output": 10}}, None, 0.003),
        ({"small": {"input": 2, "output": 10}}, 0.5, 0.5),
        ({"large": {"input": 2, "output": 10}}, None, None),
    ],
)
def test_cost_comes_from_the_trace_else_from_prices(prices, traced, cost):
    trace = Trace()
    trace.model(tokens=(1000, 100), more={"gen_ai.usage.cache_read.input_tokens": 400, "eval.cost.usd": traced})
    run, _ = one_run(trace.finished(), prices=prices)
    assert (run["cost_usd"], run["input_tokens"]) == (pytest.approx(cost), 1000)
