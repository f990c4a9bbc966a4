"""A hold names its cause and its deadline, and says truly how many more runs it takes."""

import re

import numpy as np
import pytest

from benchmarks.simulation import FAILURES, NO_WORSE, observations_of
from spangate.core.messages import duration
from spangate.maintenance.scrub_decisions import _scrub
from tests.canary.test_decision import ruled

WITH_MARGIN = NO_WORSE | {"worse_than_baseline": {"margin": 0.05}}


def said(observations, *signals, **options):
    verdict, reasons = ruled(observations, signals or [FAILURES], **options)
    assert verdict == "hold"
    return " ".join(reason.reason for reason in reasons)


def test_a_run_without_an_outcome_is_named_with_its_deadline_and_can_be_erased():
    _, (reason,) = ruled(observations_of(np.append(np.nan, np.zeros(80))), now=300)
    assert reason.reason == (
        "false_success: no run is counted yet. Run 0: its outcome has not come. Runs count in order of start, so it "
        "holds back 80 later runs that could count. If no outcome comes, it counts as unknown from "
        "1970-01-01 00:10:00 UTC (outcome_deadline)."
    )
    assert _scrub(reason.to_json(), ["0"])["reason"] == "false_success: no run is counted yet. [erased]"


@pytest.mark.parametrize(
    ("values", "signal", "options", "words"),
    [
        ([], FAILURES, {}, "No run of this release has been scored."),
        ([0] * 5, FAILURES, {"now": 60}, "once it is 2 min old (max_run_time), the next at 1970-01-01 00:02:00 UTC"),
        ([0] * 80, NO_WORSE, {}, "No run of a baseline has come"),
        ([np.nan] * 9, FAILURES, {}, "unknown in all of 9 runs, and unknown runs count against promotion"),
        ([0] * 15 + [1], FAILURES, {}, "More runs like these would not show that."),
        ([0] * 200, FAILURES, {"exposure": {"min_duration": "150m"}}, "of 2 h 30 min, and it has had 16 min 40 s"),
    ],
)
def test_a_hold_names_its_real_cause(values, signal, options, words):
    assert words in said(observations_of(np.array(values, float)), signal, **options)


def test_a_signal_that_applies_to_no_run_says_so():
    assert "applies to none" in said(observations_of(np.zeros(9)).with_columns(**{"counts 0": False}))


@pytest.mark.parametrize(("signal", "every"), [(FAILURES, 10_000), (FAILURES, 50), (WITH_MARGIN, 25)])
def test_the_estimate_is_when_runs_like_these_do_promote(signal, every):
    sides = 2 if signal is WITH_MARGIN else 1

    def first(runs):
        number = np.arange(runs * sides)
        return observations_of(number // sides % every == every - 1, is_canary=number % sides == 0)

    more, time = re.search(r"about ([\d,]+) more runs like these, or (.+) at", said(first(50), signal)).groups()
    more = int(more.replace(",", ""))
    verdicts = [ruled(first(50 + int(more * n)), [signal], now=(50 + 2 * more) * sides + 200)[0] for n in (0.7, 1.3)]
    assert verdicts == ["hold", "promote"]
    number, unit = time.split()[:2]
    assert int(number) * {"s": 1, "min": 60}[unit] == pytest.approx(more * sides, rel=0.35)


def test_an_abort_says_that_its_figure_is_from_the_first_runs():
    _, (reason,) = ruled(observations_of(np.arange(200) % 2))
    sentence = (
        r"false_success: 50% \(\d of the first \d+ runs\) is past the maximum of 5%, by more than chance explains\."
    )
    assert re.fullmatch(sentence, reason.reason)


def test_a_limit_of_time_reads_as_it_was_set():
    found = [duration(seconds) for seconds in (0.5, 90, 9000, 90_061)]
    assert found == ["0.5 s", "1 min 30 s", "2 h 30 min", "1 d 1 h 1 min 1 s"]
