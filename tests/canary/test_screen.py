import pytest

from spangate.canary import screen
from spangate.canary.screen import Interest, Screen
from spangate.trajectory import tool_prefilter
from spangate.trajectory.build_config import BuildConfig
from tests.support.pipeline import contract, decode
from tests.support.spans import Trace

FIRST = {"require_before": {"tool": "pay", "earlier": "lookup"}}
ONCE = {"at_most_once": {"tool": ["pay", "mail"]}}


def picks(rule, trace, release="v1"):
    """How the trace is picked as each of its spans arrives in a request of its own."""
    (blocker,) = contract(rules=[{"id": "rule", "severity": "blocker", **rule}]).rules
    own, found = Screen(), ""
    for span in trace.spans:
        spans = tool_prefilter.outline(decode(trace.request([span])), BuildConfig())
        (picked,) = own.pick(spans, [Interest([screen.trigger_of(blocker)], {release})])
        found += "!" if picked.likely else "?" if picked.possible else "."
    return found


@pytest.mark.parametrize(
    ("rule", "tools", "on_root", "expected"),
    [
        ({"forbid_tools": "del*"}, ["lookup", "delete"], {}, ".!!"),
        ({"forbid_tools": "del*"}, ["lookup"], {}, ".."),
        ({"allow_tools": "lookup"}, ["lookup", "pay"], {}, ".!!"),
        (ONCE, ["pay", "lookup", "pay"], {}, "...!"),
        (ONCE, ["pay", "mail"], {}, "..."),
        ({"at_most_once": {"tool": "pay", "scope": "conversation"}}, ["pay"], {}, ".?"),
        ({"at_most": {"tool": ["pay", "mail"], "calls": 2}}, ["pay", "mail"], {}, "..."),
        ({"at_most": {"tool": ["pay", "mail"], "calls": 2}}, ["pay", "mail", "pay"], {}, "...!"),
        ({"at_most": {"tool": "pay", "calls": 1, "per": "1m"}}, ["pay", "pay"], {}, "..?"),
        ({"at_most": {"tool": "pay", "calls": 2, "scope": "conversation"}}, ["pay"], {}, ".?"),
        ({"no_blind_retry": {}}, ["pay", "pay"], {}, "..?"),
        ({"budget": {"tool_calls": 2}}, ["a", "b"], {}, "..."),
        ({"budget": {"tool_calls": 2}}, ["a", "b", "c"], {}, "...!"),
        ({"budget": {"tokens": 2}}, [], {}, "?"),
        (FIRST, ["pay"], {}, ".."),
        (FIRST, ["pay"], {"eval.step_count": 1}, ".?"),
        (FIRST, ["mail"], {"eval.step_count": 1}, ".."),
    ],
)
def test_a_trace_is_picked_once_its_violation_could_be_final(rule, tools, on_root, expected):
    trace = Trace(attributes=on_root)
    for tool in tools:
        trace.tool(tool)
    trace.root()
    assert picks(rule, trace) == expected
    assert set(picks(rule, trace, release="another")) == {"."}


def test_the_top_span_may_name_the_release_and_may_come_first():
    trace = Trace(release="build-7", attributes={"gen_ai.agent.version": "v1"})
    trace.tool("pay")
    trace.tool("pay")
    trace.root()
    assert picks(ONCE, trace) == "..!"
    trace.spans.reverse()
    assert picks(ONCE, trace) == "..!"
