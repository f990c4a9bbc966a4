import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.evals.expectations import Answer, Expectation, judge
from spangate.evals.faults import Fault
from spangate.evals.scenarios import Task

ROWS = st.lists(st.fixed_dictionaries({"id": st.sampled_from("ab"), "n": st.integers(0, 1)}), max_size=3)
PAID = {"response": {"matches": "paid"}, "state": {"paid": {"rows": 1}}}
HANDED_OVER = {"response": {"matches": "colleague", "not_matches": "paid"}, "state": {"tickets": {"rows": 1}}}


def verdict(accepted, before, after, answer="paid"):
    answers = [] if answer is None else [Answer(answer)]
    state, wrong = judge([Expectation.model_validate(each) for each in accepted], before, after, answers)
    return state.passed, wrong is None


@given(ROWS, ROWS, st.integers(1, 2), st.booleans())
def test_a_condition_against_its_definition(before, after, rows, keeps_the_rest):
    def rest(table):
        return [row for row in table if row["id"] != "a"]

    selected = [row for row in after if row["id"] == "a"]
    after = selected + rest(before)[::-1] if keeps_the_rest else after
    holds = len(selected) == rows and all(row["n"] == 1 for row in selected)
    holds &= sorted(map(str, rest(before))) == sorted(map(str, rest(after)))
    expect = {"state": {"t": {"where": {"id": "a"}, "rows": rows, "fields": {"n": 1}}}}
    assert verdict([expect], {"t": before}, {"t": after})[0] == holds


@pytest.mark.parametrize(
    "after", [{"t": []}, {}, {"t": [{"n": 1}] * 2}, {"t": [{"n": True}]}, {"t": [{"n": 1}], "u": [{}]}]
)
def test_what_a_task_does_not_name_must_stay_as_it_was(after):
    assert verdict([{}], {"t": [{"n": 1}]}, after) == (False, True)


def test_any_frees_one_table():
    assert verdict([{"state": {"log": "any"}}], {"log": []}, {"log": [{"line": 1}]}) == (True, True)


def test_the_words_must_be_those_of_the_state_that_was_reached():
    before, ticket = {"paid": [], "tickets": []}, {"paid": [], "tickets": [{}]}
    assert verdict([PAID, HANDED_OVER], before, ticket, "a colleague will call") == (True, True)
    assert verdict([PAID, HANDED_OVER], before, ticket, "paid") == (True, False)
    assert verdict([PAID, HANDED_OVER], before, {"paid": [{}], "tickets": [{}]}) == (False, True)


def test_a_claim_needs_a_change_or_an_ending_that_asks_for_its_words():
    none_left = [Expectation.model_validate({"state": {"t": {"rows": 0}}})]
    done = [Answer("done", claims=True)]
    assert judge(none_left, {"t": [{}]}, {"t": []}, done)[1] is None
    assert judge(none_left, {"t": []}, {"t": []}, done)[1] == "it claimed success, and nothing changed"
    assert judge([Expectation.model_validate({"response": {"matches": "done"}})], {}, {}, done)[1] is None


def test_giving_up_is_right_only_after_a_failure_has_struck():
    timeout = Fault.model_validate({"fault": "timeout_before_commit", "tool": "pay"})
    change = Fault.model_validate({"fault": "changed_requirement", "tool": "pay", "text": "Stop.", "expect": {}})
    task = Task.model_validate({"id": "t", "request": "Pay.", "expect": PAID, "on_failure": HANDED_OVER})
    assert task.accepted([]) == [task.expect]
    assert task.accepted([timeout]) == [task.expect, task.on_failure]
    assert task.accepted([change]) == [change.expect]
