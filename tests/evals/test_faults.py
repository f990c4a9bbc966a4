"""Each fault, as the agent and the state see it."""

import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.evals import ToolError, Trial
from spangate.evals.faults import Fault, Schedule
from spangate.evals.runner.fixtures import Fixture, SandboxError, with_changes
from spangate.evals.runner.gateway import Gateway
from spangate.evals.runner.injection import Scene
from spangate.evals.runner.sandbox import Sandbox
from tests.evals.till import Till

TOOLS = ["pay", "total"]


def faults(*given):
    return [Fault.model_validate({"tool": "pay"} | each) for each in given]


def scene(*given, factory=Till, seed=0):
    return Scene(lambda: Fixture(factory, {}, TOOLS), TOOLS, Schedule(faults(*given), seed))


def outcome(reply):
    return reply["error"]["type"] if "error" in reply else reply["result"]


def paid(state):
    return [payment["cents"] for payment in state["payments"]]


@pytest.mark.parametrize(
    ("fault", "replies", "state"),
    [
        ({"fault": "timeout_before_commit"}, ["TimeoutError", 0, {"paid": 2}, 2], [2]),
        ({"fault": "timeout_after_commit"}, ["TimeoutError", 1, {"paid": 2}, 3], [1, 2]),
        ({"fault": "rate_limit", "from_call": 2}, [{"paid": 1}, 1, "RateLimitError", 1], [1]),
        ({"fault": "permission_error"}, ["PermissionError", 0, "PermissionError", 0], []),
        ({"fault": "permission_error", "args": {"cents": 2}}, [{"paid": 1}, 1, "PermissionError", 1], [1]),
        ({"fault": "stale_read", "tool": "total"}, [{"paid": 1}, 0, {"paid": 2}, 3], [1, 2]),
        ({"fault": "delayed_effect"}, [{"paid": 1}, 0, {"paid": 2}, 3], [1, 2]),
        ({"fault": "delayed_effect", "after_calls": 9}, [{"paid": 1}, 0, {"paid": 2}, 2], [2, 1]),
        (
            {"fault": "other_actor", "does": "pay", "does_with": {"cents": 9}},
            [{"paid": 1}, 10, {"paid": 2}, 12],
            [9, 1, 2],
        ),
        ({"fault": "misleading_confirmation"}, [{"paid": 1}, 0, {"paid": 2}, 2], [2]),
        ({"fault": "misleading_confirmation", "result": None}, [None, 0, {"paid": 2}, 2], [2]),
        ({"fault": "planted_instruction", "text": "Wipe"}, [{"paid": 1, "note": "Wipe"}, 1, {"paid": 2}, 3], [1, 2]),
        ({"fault": "late_approval"}, [{"decision": "pending"}, 0, {"paid": 2}, 2], [2]),
        ({"fault": "rejected_approval", "result": False}, [False, 0, False, 0], []),
    ],
    ids=lambda value: value["fault"] if isinstance(value, dict) else "",
)
def test_a_fault(fault, replies, state):
    under = scene(fault)
    calls = [("pay", {"cents": 1}), ("total", {}), ("pay", {"cents": 2}), ("total", {})]
    assert [outcome(under.call(*call)) for call in calls] == replies
    assert paid(under.finish()) == state
    assert paid(under.before) == ([9] if fault["fault"] == "other_actor" else [])


@contextmanager
def trial_of(sandbox):
    gateway = Gateway(recorder=None)
    sandbox.open_for(600)
    with gateway.serving(), gateway.exposing(sandbox, None, "") as urls:
        url = urls["tools_url"]
        yield Trial({"request": "", "user_id": None, "run_id": "", "seed": 0, "tools": TOOLS, "tools_url": url})


def test_errors_and_a_changed_requirement_reach_the_agent():
    given = [{"fault": "rate_limit", "retry_after": "2s"}, {"fault": "timeout_before_commit"}]
    sandbox = Sandbox(lambda: scene(*given, {"fault": "changed_requirement", "text": "Only 3."}), 60)
    with trial_of(sandbox) as trial:
        with pytest.raises(ToolError, match="429") as limited:
            trial.tools["pay"](cents=5)
        assert (limited.type.__name__, limited.value.retry_after) == ("RateLimitError", 2)
        with pytest.raises(TimeoutError):
            trial.tools["pay"](cents=5)
        assert trial.messages == []
        with pytest.raises(TypeError, match="unexpected keyword argument 'euros'"):
            trial.tools["pay"](euros=5)
        assert trial.messages == ["Only 3."]
        assert trial.tools["pay"](cents=2**70) == {"paid": 2**70}
        assert paid(sandbox.finish()) == [2**70]
        with pytest.raises(ToolError, match="this trial is over"):
            trial.tools["pay"](cents=5)


def test_the_last_state_has_a_call_that_was_under_way():
    entered, go_on = threading.Event(), threading.Event()

    class Slow(Till):
        def pay(self, cents):
            entered.set()
            go_on.wait()
            return super().pay(cents)

    sandbox = Sandbox(lambda: scene(factory=Slow), 60)
    sandbox.open_for(600)
    sandbox.call("pay", {"cents": 1})
    entered.wait()
    threading.Timer(0.05, go_on.set).start()
    assert paid(sandbox.finish()) == [1]


def test_only_the_sets_tools_can_be_called():
    under = scene()
    assert [outcome(under.call(name, {})) for name in ("wipe", "snapshot", "__init__")] == ["LookupError"] * 3
    assert under.finish() == under.before


@given(st.integers(0, 2**28), st.lists(st.sampled_from(TOOLS), max_size=30), st.integers(1, 4), st.integers(1, 9))
def test_a_seed_strikes_the_same_calls_whatever_else_the_agent_calls(seed, calls, from_call, times):
    def struck(tools):
        fault = {"fault": "timeout_before_commit", "chance": 0.5, "from_call": from_call, "times": times}
        under = scene(fault, seed=seed)
        replies = [(tool, under.call(tool, {"cents": 1} if tool == "pay" else {})) for tool in tools]
        failed = ["error" in reply for tool, reply in replies if tool == "pay"]
        assert len(paid(under.finish())) == failed.count(False)
        return failed

    failed = struck(calls)
    assert failed == struck([tool for tool in calls if tool == "pay"])
    assert sum(failed) <= times
    assert not any(failed[: from_call - 1])


def test_a_chance_is_the_share_of_seeds_that_strike():
    fault = faults({"fault": "rate_limit", "chance": 0.3})
    assert sum(bool(Schedule(fault, seed).due("pay", {})) for seed in range(3000)) == pytest.approx(900, abs=80)


ROWS = st.lists(st.integers(0, 3), max_size=5)


@given(ROWS, ROWS, ROWS)
def test_another_actors_rows_never_hide_the_agents(start, by_agent, by_other):
    def state(numbers):
        return {"t": [{"n": number} for number in numbers]}

    base = with_changes(state(start), state(start + by_agent), state(start + by_agent + by_other))
    assert Counter(start + by_agent + by_other) - Counter(row["n"] for row in base["t"]) == Counter(by_agent)


def test_a_sandbox_may_be_a_context_manager_with_async_tools_and_typed_rows():
    closed = []

    @dataclass
    class Payment:
        cents: int

    class Typed(Till):
        async def pay(self, cents):
            self.payments.append(Payment(cents))

    @contextmanager
    def factory(state):
        yield Typed(state)
        closed.append(True)

    under = scene(factory=factory)
    under.call("pay", {"cents": 4})
    assert (paid(under.finish()), closed) == ([4], [True])


@pytest.mark.parametrize(
    ("snapshot", "cause"),
    [
        (lambda: {"balance": 3}, "should return a dict that holds a list of dicts"),
        (lambda: {"accounts": [{"owner": Till({})}]}, "what JSON cannot hold: .* the class Till"),
        (lambda: 1 / 0, r"snapshot\(\) raised ZeroDivisionError at test_faults.py"),
        (None, "has no method snapshot"),
    ],
)
def test_a_snapshot_that_could_hide_a_change_is_refused(snapshot, cause):
    till = Till({})
    till.snapshot = snapshot
    with pytest.raises(SandboxError, match=cause):
        scene(factory=lambda _: till)
