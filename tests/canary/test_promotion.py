"""What keeps a canary from promotion, from spans to the ruling."""

import pytest

from spangate.canary import forecasts, supervisor
from spangate.canary.canary import Canary, Declaration
from spangate.canary.tracker import ObservationTracker
from spangate.core import clock
from spangate.core.clock import SECOND
from tests.support.pipeline import contract, ingest
from tests.support.spans import START, Trace

FAST = {"metric": "duration_p95", "max": "8s"}
NO_ERRORS = {"metric": "tool_errors", "max": 0}
AT_MOST_100 = {"id": "cap", "severity": "blocker", "compare": {"tool": "refund", "arg": "amount", "at_most": 100}}


def canary_of(abort_on, rules=(), baseline=None, **policy):
    loaded = contract(rules=list(rules), canary={"abort_on": abort_on, "health": {"max_silence": "1h"}} | policy)
    return Canary(
        "c", Declaration(contract="test", release="v2", baseline=baseline), loaded, clock.moment(START // 1000)
    )


def ruled(store, *arguments, **keys):
    """Five minutes from now, when everything that was sent has settled."""
    tracker = ObservationTracker(store, canary := canary_of(*arguments, **keys))
    tracker.fill()
    later = clock.now_us() + 300 * SECOND
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(clock, "now_us", lambda: later)
        ruling = supervisor.rule_on(store, canary, tracker, later, later)
    return ruling.decision, ruling.reasons[0].id


def run(number, arguments=None, error=None, release="v2", **attributes):
    trace = Trace(f"r{number}", release, attributes, start=START + number * 10**9)
    trace.tool("refund", arguments, error=error)
    return trace


@pytest.mark.parametrize(
    ("unrecorded", "expected"), [(200, ("hold", "cap")), (3, ("hold", "cap")), (2, ("promote", "duration_p95"))]
)
def test_a_blocker_that_cannot_be_checked_blocks_promotion(store, unrecorded, expected):
    ingest(store, *(run(n, None if n < unrecorded else {"amount": 5}).finished() for n in range(200)))
    assert ruled(store, [FAST], [AT_MOST_100]) == expected


def test_a_blockers_unknown_share_is_of_the_runs_that_it_applies_to(store):
    others = (Trace(f"other-{n}", "v2", start=START + n) for n in range(200))
    ingest(store, run(0).finished(), *(trace.finished() for trace in others))
    assert ruled(store, [FAST], [AT_MOST_100]) == ("hold", "cap")
    assert forecasts.backtest(store, canary_of([FAST], [AT_MOST_100]))["decision"] == "hold"


def test_a_limit_of_zero_is_no_evidence_for_promotion(store):
    ingest(store, run(0).finished())
    assert ruled(store, [NO_ERRORS])[0] == "hold"
    assert forecasts.backtest(store, canary_of([NO_ERRORS]))["decision"] == "hold"
    ingest(store, *(run(n).finished() for n in range(1, 200)))
    assert ruled(store, [NO_ERRORS], exposure={"min_runs": 200})[0] == "promote"
    assert ruled(store, [NO_ERRORS, FAST])[0] == "promote"


def test_a_limit_of_zero_counts_every_run_of_a_user(store):
    runs = (run(n, error="ValueError" if n == 200 else None, **{"user.id": f"u{n % 200}"}) for n in range(201))
    ingest(store, *(trace.finished() for trace in runs))
    assert ruled(store, [NO_ERRORS, FAST], unit="user") == ("abort", "tool_errors")


@pytest.mark.parametrize("on_resource", [None, "build-7"])
def test_runs_that_lost_the_span_with_their_release_are_trace_loss(store, on_resource):
    runs = [run(n, release=on_resource, **{"gen_ai.agent.version": "v2"}) for n in range(300)]
    stranger = Trace(release=None, resource={"service.name": "billing"})
    stranger.tool("refund")
    ingest(store, stranger.request(), *(trace.finished() for trace in runs[:200]))
    assert ruled(store, [FAST])[0] == "promote"
    ingest(store, *(trace.request() for trace in runs[200:]))
    assert ruled(store, [FAST]) == ("hold", "trace_loss")


@pytest.mark.parametrize(
    ("signal", "verdict"),
    [
        ({"metric": "tokens_p95", "max": 1000}, "hold"),
        ({"metric": "tool_errors", "worse_than_baseline": {"margin": 0.02}}, "hold"),
        (FAST, "promote"),
    ],
)
def test_the_maximum_exposure_promotes_no_signal_that_was_never_measured(store, signal, verdict):
    ingest(store, *(run(n).finished() for n in range(20)))
    assert ruled(store, [signal], exposure={"max_runs": 20, "at_max": "promote"})[0] == verdict


def test_a_unit_that_no_run_has_is_a_warning(store):
    ingest(store, run(0, **{"user.id": "mia"}).finished())
    for unit, expected in (("conversation", ["no_unit"]), ("user", [])):
        found = forecasts.backtest(store, canary_of([FAST], unit=unit))
        assert [each["id"] for each in found["warnings"]] == expected
