"""Blockers over conversations, on a server that gets each turn in a request of its own."""

import numpy as np
import polars as pl
import pytest

from benchmarks.simulation import observations_of
from spangate.canary import monitoring
from spangate.core import clock
from tests.canary.test_decision import ruled
from tests.support import stepped
from tests.support.canaries import declare, reaches, status, write_contract
from tests.support.pipeline import contract, post
from tests.support.spans import SECOND, Trace, merged

WHOLE = {"scope": "conversation"}
RULES = [
    {"id": "told", "require_after": {"tool": "pay", "then": "tell"} | WHOLE},
    {"id": "spend", "budget": {"tool_calls": 3} | WHOLE},
    {"id": "drops", "sql": "SELECT max(run_id) AS run_id FROM calls WHERE name = 'drop' HAVING count(*) > 1"} | WHOLE,
    {"id": "claim", "supported_claim": {"matches": "Done", "by": "look", "after": "drop"} | WHOLE},
]
POLICY = {"max_run_time": "1s", "settle": "2s", "conversation_timeout": "100s", "exposure": {"min_runs": 3}}


@pytest.fixture
def server(tmp_path):
    rules = [rule | {"severity": "blocker"} for rule in RULES]
    path = write_contract(tmp_path / "c.yaml", rules=rules, outcome={}, canary=POLICY)
    with stepped.running(tmp_path / "store", path) as running:
        yield running


def turn(conversation, *tools, says="Hello."):
    """A conversation's first letter is its release."""
    trace = Trace(None, conversation[0], {"gen_ai.conversation.id": conversation}, start=clock.now_us() * 1000)
    for number, tool in enumerate(tools):
        trace.tool(tool, {}, {}, at=(number / 1e3, number / 1e3 + 1000 / SECOND))
    trace.model(says, hears=f"In {conversation}", at=(0.1, 0.2))
    trace.root(at=(0, 0.2))
    return trace.request()


def send(server, *turns):
    server.clock.advance(1)
    post(server, merged(turns)).raise_for_status()
    server.step()
    server.step(5)


def aborted_for(server, name):
    return [reason["id"] for reason in reaches(server, name, "abort")["reasons"]]


def test_an_obligation_waits_for_later_turns_and_other_blockers_do_not(server):
    for name in "abcde":
        declare(server, name, name)
    sound = [turn(f"{name}{number}", "look", says="Done.") for name in "ab" for number in range(3)]
    send(server, *sound, turn("a", "pay"), turn("b", "pay"), turn("c", "x", "y"), turn("d", "drop"), turn("e", "look"))
    for name in "ab":
        found = status(server, name)
        assert (found["decision"], found["reasons"][0]["id"]) == ("hold", "open_conversations")

    send(server, turn("c", "x", "y"), turn("d", "drop"), turn("e", "drop", says="Done."))
    assert [aborted_for(server, name) for name in "cde"] == [["spend"], ["drops"], ["claim"]]

    # Each turn starts the wait again.
    server.clock.advance(60)
    send(server, turn("a"), turn("b"))
    server.step(60)
    assert [status(server, name)["decision"] for name in "ab"] == ["hold", "hold"]
    send(server, turn("a", "tell"))
    reaches(server, "a", "promote")
    server.step(40)
    assert aborted_for(server, "b") == ["told"]


def owing(bad, runs):
    """Runs a second apart, of which these owe something and were last heard from as they began."""
    return observations_of(bad).with_columns(
        open_since=pl.when(pl.int_range(pl.len()).is_in(list(runs))).then("start"), blocker_looks_ahead=False
    )


def test_only_what_was_owed_when_a_promotion_was_earned_holds_it():
    assert [ruled(owing(np.zeros(800), [run]))[0] for run in (10, 150, 700)] == ["hold", "hold", "promote"]


def test_a_rate_of_rules_counts_an_obligation_once_its_conversation_is_over():
    observations, signal = owing(np.zeros(200), range(200)), {"metric": "pass_rate", "min": 0.9}
    assert [ruled(observations, [signal], now=now)[0] for now in (1700, 1900)] == ["hold", "abort"]


def test_a_monitor_alerts_on_an_obligation_once_its_conversation_is_over():
    watched = contract(rules=[RULES[0] | {"severity": "blocker"}], monitor={"window": "10m"})
    observations = owing(np.zeros(1), [0]).with_columns(
        pl.lit([], pl.List(pl.String)).alias("by tool"), broken_blocker=pl.lit("told"), blocker_looks_ahead=True
    )
    observations = observations.with_columns(identified=True)
    alerts = [list(monitoring.alerts(observations, [], watched, now * clock.SECOND, ())) for now in (600, 1900)]
    assert alerts == [[], [("told", None)]]


@pytest.mark.parametrize("by", ["blocker", "signal"])
def test_a_turn_without_its_top_span_holds_only_the_violations_that_it_could_undo(tmp_path, by):
    rule = {"id": "looked", "require_before": {"tool": "pay", "earlier": "look", "same": ["order"]} | WHOLE}
    rule |= {"severity": "blocker" if by == "blocker" else "error"}
    signals = {"abort_on": [{"id": "looked-rate", "metric": "rules.looked", "max": 0}]} if by == "signal" else {}
    path = write_contract(tmp_path / "c.yaml", rules=[rule], outcome={}, canary=POLICY | signals)
    aborts, holds = ("looked", "looked") if by == "blocker" else ("looked-rate", "unplaced_turns")

    def spans_of(release, conversation, tool, order):
        """The turn's call, and then its top span, which alone names the conversation."""
        trace = Trace(None, release, {"gen_ai.conversation.id": conversation}, start=clock.now_us() * 1000)
        trace.tool(tool, {"order": order}, {}, at=(0, 0.1))
        trace.root(at=(0, 0.2))
        return trace.request(trace.spans[:1]), trace.request(trace.spans[1:])

    with stepped.running(tmp_path / "store", path) as server:
        for name in ("late", "other", "unrelated"):
            declare(server, name, name)
        own, anothers = spans_of("late", "late", "look", 1), spans_of("other", "elsewhere", "look", 2)
        send(server, own[0], anothers[0])
        paying = [spans_of(name, name, "pay", order) for name, order in (("late", 1), ("other", 2), ("unrelated", 3))]
        send(server, *(request for requests in paying for request in requests))
        assert aborted_for(server, "unrelated") == [aborts]
        server.step(20)
        for name in ("late", "other"):
            found = status(server, name)
            assert found["decision"] == "hold"
            assert holds in [reason["id"] for reason in found["reasons"]]

        send(server, own[1], anothers[1])
        server.step(20)
        assert aborted_for(server, "other") == [aborts]
        found = status(server, "late")
        assert found["decision"] == "hold"
        assert holds not in [reason["id"] for reason in found["reasons"]]
