import json
import random

import pytest

from spangate.app import loading, operations
from spangate.ingest.files import Record
from spangate.maintenance import inspection, rebuilding
from spangate.trajectory import builder
from spangate.trajectory.build import build
from spangate.trajectory.build_config import BuildConfig
from tests.support.coding_agents import ClaudeCode, Codex, EarlyClaudeCode, GeminiCli, tables, wrapped
from tests.support.pipeline import cli, contract, gate, query
from tests.support.spans import Trace, key_values

AGENTS = (ClaudeCode, EarlyClaudeCode, Codex, GeminiCli)
# Whether spans are sent, whether log records are, and whether those have trace ids.
SETTINGS = {
    "spans": (True, False, False),
    "logs": (False, True, False),
    "both": (True, True, False),
    "linked": (True, True, True),
}


def two_prompts(session):
    session.prompt("Fix the build").model().tool("shell", "make", error="exit 2").model()
    session.tool("shell", "make clean", person="yes").model().tool("remove", "src", person="no").model("Fixed.").done()
    return session.prompt("Thanks").model("Welcome.").done()


def runs_of(requests, **config):
    """By conversation, its runs in time order, each with its steps as `rows`."""
    built, found = build(*tables(requests), BuildConfig(**config)), {}
    steps = built.steps.to_pylist()
    for run in built.runs.sort_by("start_time").to_pylist(maps_as_pydicts="strict"):
        run["rows"] = [step for step in steps if step["run_id"] == run["run_id"]]
        run["tools"] = [step for step in run["rows"] if step["kind"] == "tool"]
        found.setdefault(run["conversation_id"], []).append(run)
    return found


def send(store, requests):
    assert not loading.ingest(store, (Record("", 0, wrapped(request)) for request in requests)).problems
    operations.refresh(store)


def each(rows, *names):
    return [tuple(row[name] for name in names) if names[1:] else row[names[0]] for row in rows]


@pytest.fixture(scope="module")
def read():
    sessions = {(a, s): two_prompts(a(linked=SETTINGS[s][2])) for a in AGENTS for s in SETTINGS}
    found = runs_of([r for (_, s), session in sessions.items() for r in session.requests(*SETTINGS[s][:2])])
    assert len(found) == len(sessions)
    return {key: found[session.id] for key, session in sessions.items()}


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("agent", AGENTS)
def test_one_prompt_is_one_run_with_each_call_once(read, agent, setting):
    runs = read[agent, setting]
    totals = each(runs, "evidence_gap", "model_calls", "input_tokens", "output_tokens", "steps")
    assert totals == [(None, 4, 400, 80, 7), (None, 1, 100, 20, 1)]
    assert each(runs, "agent", "release", "has_top_span") == [(agent.service, "v1", True)] * 2
    assert runs[0]["dialect"] == agent.service.removesuffix("_exec")
    assert each(runs[0]["rows"], "kind") == ["model", "tool"] * 3 + ["model"]
    tools = runs[0]["tools"]
    if (agent, setting) == (Codex, "spans"):
        # Its spans have neither content nor decisions.
        assert each(tools, "name", "status") == [("shell", "error"), ("shell", "ok"), ("remove", "error")]
        return
    told = [("shell", "error", None), ("shell", "ok", "approved"), ("remove", "blocked", "rejected")]
    assert each(tools, "name", "status", "decision") == told
    assert [json.loads(tool["arguments"])["command"] for tool in tools] == ["make", "make clean", "src"]
    assert tools[0]["error_message"] == "exit 2"
    assert [run["rows"][0]["user_input"] for run in runs] == ["Fix the build", "Thanks"]
    is_claude = issubclass(agent, ClaudeCode)
    assert tools[1]["result"] == (None if is_claude else "fine")
    assert each(runs, "final_answer") == ([None] * 2 if is_claude and setting == "spans" else ["Fixed.", "Welcome."])
    if setting != "spans":
        assert runs[0]["user_id"] == "ann"
        assert not is_claude or runs[0]["cost_usd"] == 1.0


def test_a_run_is_partial_until_its_work_is_seen_to_be_over():
    expected = {}

    def case(session, gap, lost=slice(0)):
        del session.logs[lost]
        expected[session] = gap

    for agent in (ClaudeCode, Codex, GeminiCli):
        case(agent().prompt("Go"), "no model call has followed")
        case(agent().prompt("Go").model().tool("shell", "ls"), "neither its last model call")
        case(agent().prompt("Go").model().tool("shell", "ls").model("Done."), "its prompt has not", slice(1))
        interrupted = agent().prompt("Go").model().tool("shell", "ls", person="no")
        case(interrupted.prompt("Stop").model("Stopped."), None)
    for agent in (ClaudeCode, Codex):
        case(agent().prompt("Go").model().tool("shell", "ls"), "the result of a call of shell", slice(-1, None))
    case(ClaudeCode().prompt("Go").model().tool("shell", "ls").model("Done."), "2 of its numbered", slice(2, 4))
    case(ClaudeCode().prompt("Go").model().tool("mcp_tool", "ls").model("Done."), "OTEL_LOG_TOOL_DETAILS")
    streamed = ClaudeCode().prompt("Go").tool("shell", "ls")
    streamed.log("api_request", streamed.now + 0.1, model="claude-test", duration_ms=1400)
    case(streamed, "neither its last model call")
    found = runs_of([request for session in expected for request in session.requests(spans=False)])
    for session, gap in expected.items():
        run = found[session.id][0]
        assert run["evidence"] == ("partial" if gap else "complete"), run["evidence_gap"]
        assert (gap or "") in (run["evidence_gap"] or "")


def test_calls_whose_turn_is_still_going_do_not_join_the_turn_before():
    sessions = [agent().prompt("One").model("Done.").done() for agent in (ClaudeCode, Codex)]
    for session in sessions:
        session.prompt("Two").model().tool("shell", "ls")
    found = runs_of([request for session in sessions for request in session.requests(logs=False)])
    for session in sessions:
        told = each(found[session.id], "evidence", "has_top_span", "tool_calls")
        assert told == [("complete", True, 0), ("partial", False, 1)]


def test_sub_agents_helpers_and_commands():
    sessions = []
    for _ in range(3):
        claude = ClaudeCode().prompt("Look").model()
        began, call = claude.now, {"tool_name": "Agent", "tool_use_id": "outer"}
        outer = claude.own_span("tool", call | {"subagent_type": "Explore"}, (began + 0.1, began + 4.6))
        claude.model(source="agent:builtin:Explore", parent=outer).tool("Grep", "x", parent=outer)
        claude.model("Found.", source="agent:builtin:Explore", parent=outer)
        claude.log("tool_result", claude.now + 0.1, **call, success="true", duration_ms=4500)
        claude.model("It is there.").model("A title", source="generate_session_title").done()
        claude.prompt("/exit").logs[-1]["attributes"] += key_values({"command_name": "exit"})
        sessions.append(claude)
    gemini = GeminiCli().prompt("Look").model("{}", role="utility_router").model(role="subagent").tool("Grep", "x")
    gemini.model("Found.", role="subagent").model("It is there.").model("{}", role="utility_next_speaker")
    sent = [*sessions[0].requests(), *sessions[1].requests(spans=False), *sessions[2].requests(logs=False)]
    found = runs_of([*sent, *gemini.requests(spans=False)])
    for session in sessions:
        (run,) = found[session.id]
        assert each([run], "agent", "evidence_gap", "model_calls") == [("claude-code", None, 5)]
        assert each(run["tools"], "name", "acting_agent") == [("Agent", "claude-code"), ("Grep", "Explore")]
    (run,) = found[gemini.id]
    assert (run["evidence_gap"], run["model_calls"], run["tools"][0]["acting_agent"]) == (None, 5, "subagent")
    assert {found[session.id][0]["final_answer"] for session in (*sessions[:2], gemini)} == {"It is there."}


def test_prompts_in_an_application_s_trace_are_one_run_only_under_its_own_agent():
    hosted, bare, host, caller = ClaudeCode(linked=True), ClaudeCode(linked=True), Trace("job-1", "v9"), Trace()
    for session, trace in ((hosted, host), (bare, caller)):
        for words in ("One", "Two"):
            session.prompt(words, trace).model().tool("mcp__db__query", "x")
            session.span("SELECT", {"db.system.name": "postgresql"}, (session.now - 1, session.now), session.spans[-1])
            session.model("Done.").done(parent=trace.root_id)
    host.spans.clear()
    found = runs_of([*hosted.requests(), *bare.requests(), host.finished()])
    assert each(found[hosted.id], "run_id", "release", "tool_calls", "evidence_gap") == [("job-1", "v9", 2, None)]
    assert each(found[bare.id], "tool_calls", "evidence_gap") == [(1, None), (1, None)]


def test_the_agent_sdk_under_openinference_counts_each_call_once():
    sessions, requests = [ClaudeCode(linked=True) for _ in range(3)], []
    for session, sent in zip(sessions, ((True, True), (False, True), (False, False)), strict=True):
        trace = Trace()
        session.prompt("Go", trace).model().tool("Bash", "ls")
        call_id = next(pair.value.string_value for pair in session.spans[1].attributes if pair.key == "tool_use_id")
        session.model("Done.").done(parent=trace.root_id)
        trace.spans.clear()
        tool = {"openinference.span.kind": "TOOL", "tool.name": "Bash", "tool.id": call_id, "output.value": "a.txt"}
        trace.span("Bash", tool | {"input.value": '{"command": "ls"}'}, at=(11.9, 13.1))
        agent = {"openinference.span.kind": "AGENT", "session.id": session.id, "output.value": "Done."}
        agent |= {"llm.token_count.prompt": 200, "llm.token_count.prompt_details.cache_read": 160}
        trace.span("ClaudeAgentSDK.query", agent, at=(9, 16), parent=b"", span_id=trace.root_id)
        requests += [*session.requests(*sent), trace.request()]
    found = runs_of(requests)
    for session in sessions:
        told = each(found[session.id], "tool_calls", "input_tokens", "final_answer", "evidence_gap")
        assert told == [(1, 200, "Done.", None)]
        assert each(found[session.id][0]["tools"], "result") == ["a.txt"]


def test_a_call_under_another_prompt_s_id_is_not_lost():
    session = ClaudeCode().prompt("Go").model()
    session.prompt_id = "queued"
    session.tool("remove", "src").model("Done.").done()
    assert each(runs_of(session.requests())[session.id], "tool_calls") == [1]


def test_values_of_the_wrong_type_stop_nothing():
    rng, junk = random.Random(3), ["", "[", "[1]", '{"a":[]}', "null", "-1", "1e999", "nan", 7, True, ["x"], None]
    sessions = [two_prompts(agent(linked=bool(number % 2))) for agent in AGENTS for number in range(6)]
    for session in sessions:
        for attributes in (*(log["attributes"] for log in session.logs), *(span.attributes for span in session.spans)):
            pair = rng.choice(attributes) if attributes else None
            if pair:
                pair.CopyFrom(key_values({pair.key: rng.choice(junk)})[0])
        rng.choice(session.logs)["time_unix_nano"] = rng.choice(session.spans).end_time_unix_nano = 0
    found = runs_of([request for session in sessions for request in session.requests()])
    assert all(session.id in found for session in sessions)


def test_order_batches_and_repeats_change_nothing(store):
    sessions = [two_prompts(agent(linked=linked)) for agent in AGENTS for linked in (False, True)]
    requests = [request for session in sessions for request in session.requests()]
    rng = random.Random(5)
    shuffled = rng.sample(requests, len(requests)) + rng.sample(requests, 40)
    for start in range(0, len(shuffled), 160):
        send(store, shuffled[start : start + 160])
    whole = build(*tables(requests), BuildConfig())
    shown = "run_id, conversation_id, evidence, model_calls, tool_calls, final_answer, trace_ids"
    expected = sorted(each(whole.runs.to_pylist(), *shown.split(", ")))
    assert query(store, f"SELECT {shown} FROM runs ORDER BY 1") == expected
    steps = "run_id, step, span_id, name, status, arguments, result"
    assert query(store, f"SELECT {steps} FROM steps ORDER BY 1, 2") == sorted(
        each(whole.steps.to_pylist(), *steps.split(", "))
    )
    sent = (sum(len(s.spans) for s in sessions), sum(len(s.logs) for s in sessions))
    assert query(store, "SELECT (SELECT count(*) FROM spans), (SELECT count(*) FROM logs)") == [sent]
    assert rebuilding.rebuild(store)["runs"] == 16
    assert inspection.check(store)["ok"]


def test_a_forbidden_tool_fails_a_gate_and_a_sound_release_passes(store):
    sessions = [agent("bad").prompt("Go").model().tool("remove", "src").model("Done.") for agent in (Codex,)]
    sessions += [ClaudeCode("good").prompt(f"Go {n}").model().tool("shell", f"ls {n}").model("Done.") for n in range(3)]
    send(store, [request for session in sessions for request in session.requests(spans=False)])
    rules = contract(rules=[{"id": "no-removing", "severity": "blocker", "forbid_tools": "remove"}])
    assert gate(store, rules, "bad")["decision"] == "fail"
    passed = gate(store, rules, "good")
    assert (passed["decision"], passed["warnings"]) == ("pass", [])
    ((run_id,),) = query(store, "SELECT run_id FROM runs WHERE release = 'bad'")
    assert "remove" in cli("show", run_id, "--store", store.location).stdout
    # A call that is acknowledged and not yet committed is seen too.
    sessions[0].logs.clear()
    later = tables(sessions[0].model().tool("shell", "ls").requests(spans=False))[1]
    assert builder.preview(store, [run_id], [("logs", later)]).runs["tool_calls"].to_pylist() == [2]
