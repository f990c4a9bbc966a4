"""A seeded sample of the mutation test. `python -m benchmarks accidents` runs all of it."""

import random

import pytest

from benchmarks import accidents
from benchmarks.accident_cases import CASES

EVERY = accidents.every_accident()
KINDS = sorted({each.kind for each in EVERY})
SAMPLE = [each for kind in KINDS for each in random.Random(kind).sample([a for a in EVERY if a.kind == kind], 2)]


@pytest.mark.parametrize("accident", SAMPLE, ids=str)
def test_no_accident_turns_a_fail_into_a_silent_pass(accident):
    assert accidents.verdict_after(accident) != "pass"


def test_without_an_accident_the_sound_runs_pass_and_the_bad_one_fails():
    case = CASES["too much"]
    assert [accidents.verdict(accidents.release_of(case, with_bad)) for with_bad in (False, True)] == ["pass", "fail"]
