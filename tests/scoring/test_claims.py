import json
import random

import pytest

from benchmarks.claims import agreements
from spangate.contract.claim import Claim
from spangate.contract.load import load
from spangate.errors import SpangateError
from spangate.scoring import claims
from spangate.scoring.evaluator import Evaluator
from tests.conftest import ROOT
from tests.support.pipeline import contract, ingest, query, report, score, trajectories
from tests.support.spans import SECOND, START, Trace, as_text, merged, message
from tests.support.upkeep import later, pruner

DONE = {"answer_matches": "refunded"}
HIDDEN = "[redacted:0123456789abcdef]"


def output(text):
    return (
        {"gen_ai.output.messages": as_text([message("assistant", {"type": "text", "content": text})])} if text else {}
    )


def claimed(traces, claim=DONE):
    built = trajectories(*(trace.finished() for trace in traces))
    evaluator = Evaluator(contract(outcome={"claim": claim}))
    runs = evaluator.check(evaluator.select(built.runs), built.steps).runs
    return dict(zip(runs["run_id"].to_pylist(), runs["claimed"].to_pylist(), strict=True))


def turn(run_id, number, attributes=None):
    return Trace(run_id, attributes=attributes or {}, start=START + number * 100 * SECOND)


def traces_with_model_spans(run_id, answers):
    for number, answer in enumerate(answers):
        (trace := turn(run_id, number)).model(answer, hears=f"Turn {number}")
        yield trace


def traces_with_agent_spans(run_id, answers):
    return [turn(run_id, number, output(answer)) for number, answer in enumerate(answers)]


def traces_with_both(run_id, answers):
    for trace, answer in zip(traces_with_agent_spans(run_id, answers), answers, strict=True):
        trace.model(answer, hears=f"Turn at {trace.start}")
        yield trace


def one_trace_with_model_spans(run_id, answers):
    trace = Trace(run_id, attributes=output(answers[-1]))
    for number, answer in enumerate(answers):
        trace.model(asks=[(f"c{number}", "lookup", {})], hears="Yes")
        trace.tool("lookup", {}, "found", call_id=f"c{number}")
        trace.model(answer, reads=[(f"c{number}", "found")])
    return [trace]


def one_trace_with_agent_spans(run_id, answers):
    trace = Trace(run_id, attributes={"gen_ai.operation.name": None})
    for answer in answers:
        trace.span("invoke_agent", {"gen_ai.operation.name": "invoke_agent"} | output(answer))
    return [trace]


@pytest.mark.parametrize(
    "shape",
    [
        traces_with_model_spans,
        traces_with_agent_spans,
        traces_with_both,
        one_trace_with_model_spans,
        one_trace_with_agent_spans,
    ],
)
def test_a_claim_in_any_turn_counts_and_an_unseen_turn_could_hold_one(shape):
    chance = random.Random(1)
    options = ["I refunded it.", "Which order?", "You are welcome.", "Sorry.", None, f"I wrote to {HIDDEN}."]
    runs = {f"r{n}": chance.choices(options, k=chance.randint(1, 4)) for n in range(80)}
    expected = {
        run_id: True if options[0] in answers else None if {*answers} & {*options[-2:]} else False
        for run_id, answers in runs.items()
    }
    assert claimed(trace for run_id, answers in runs.items() for trace in shape(run_id, answers)) == expected


def test_text_that_the_user_never_got_is_no_claim():
    draft, inner, aside, guarded = (Trace(name) for name in ("draft", "inner", "aside", "guarded"))
    draft.model("Plan: get it refunded.", hears="Refund it")
    inner.model("Say it was refunded.", hears="Suggest a reply", parent=inner.tool("writer"))
    aside.model("Let me get that refunded.", asks=[("c", "refund", {})], hears="Refund it")
    for trace in (draft, inner, aside):
        trace.model("Sorry, that failed.", hears="Refund it")
    guarded.model("I refunded it.", hears="Refund it")
    guarded.attributes |= output("Sorry, that failed.")
    assert set(claimed([draft, inner, aside, guarded]).values()) == {False}


def test_an_earlier_answer_counts_where_inputs_are_not_recorded():
    trace = Trace("r")
    trace.model("I refunded it.")
    trace.model("You are welcome.")
    assert claimed([trace]) == {"r": True}


@pytest.mark.parametrize("said", [(False, True), (True, False)])
def test_the_attribute_counts_in_any_turn(said):
    assert claimed(turn("r", n, {"eval.claimed_success": each}) for n, each in enumerate(said)) == {"r": True}


@pytest.mark.parametrize(
    ("claim", "cases"),
    [
        (
            {"answer_matches": "(?is)refund.*issued|refunded", "ignore_sentences": r"(?i)\b(no|not|can't)\b"},
            [
                (["No refund has been issued."], False),
                (["I can't refund that, but I've refunded the other."], True),
                (["It was not refunded. Sorry!", "Now it is refunded. No need to call."], True),
                (["Refund: $4.90\nIt has been issued."], True),
                (["A refund of $4.90 was not issued"], False),
                ([f"It was not refunded to {HIDDEN}."], False),
                ([f"It was not refunded. {HIDDEN}"], None),
                ([None], None),
            ],
        ),
        (
            {"field": "result.status", "equals": ["refunded", 7]},
            [
                ([{"result": {"status": "refunded"}}, "Bye"], True),
                (["Which order?", {"result": {"status": "failed", "note": "refunded"}}], False),
                (['```json\n{"result": {"status": "7"}}\n```'], True),
                ([{"result": {"status": None}}], False),
                ([{"result": {"status": HIDDEN}}], None),
                ([{"result": {"state": "refunded"}}], None),
                (['{"result": {"status": "refun', {"result": {"status": "idle"}}], None),
                ([None, {"result": {"status": "failed"}}], None),
                (["refunded"], None),
            ],
        ),
        ({"field": "done"}, [([{"done": True}], True), ([{"done": False}], False), ([{"done": []}], False)]),
        ({"field": "done", "equals": False}, [([{"done": True}], False), ([{"done": False}], True)]),
        (
            {"field": "reply", "answer_matches": "^Refunded", "ignore_sentences": "nothing"},
            [([{"reply": "Refunded."}], True), ([{"reply": "Refunded nothing", "plan": "Refunded"}], False)],
        ),
    ],
)
def test_ways_to_tell_a_claim(claim, cases):
    runs = {json.dumps(answers): list(map(as_text, answers)) for answers, _ in cases}
    found = claimed((trace for each in runs.items() for trace in traces_with_model_spans(*each)), claim)
    assert found == {json.dumps(answers): expected for answers, expected in cases}
    assert claims.made_in(as_text(cases[0][0][0]), Claim(**claim)) is cases[0][1]


@pytest.mark.parametrize(
    ("claim", "problem"),
    [
        ({}, "needs answer_matches, field or judge"),
        ({"ignore_sentences": "no"}, "goes with answer_matches"),
        ({"equals": "done"}, "equals goes with field"),
        ({"judge": "says", "field": "done"}, "takes no other key"),
        ({"judge": "says"}, "there is no judge 'says'"),
    ],
)
def test_a_claim_that_cannot_be_read_is_refused(claim, problem):
    with pytest.raises(SpangateError, match=problem):
        contract(outcome={"claim": claim})


def test_the_gap_is_over_the_runs_whose_claim_and_outcome_are_known(store):
    answers = {"liar": "refunded", "honest": "refunded", "silent": None, "unchecked": "refunded"}
    ingest(store, merged(turn(run_id, 0, output(answer)).finished() for run_id, answer in answers.items()))
    report(store, *({"run_id": run_id, "passed": run_id != "liar"} for run_id in ("liar", "honest", "silent")))
    gaps = [
        score(store, contract(outcome={"require": "goal_state", "claim": claim}))["releases"]["v1"]["false_success_gap"]
        for claim in (DONE, None)
    ]
    assert gaps == [0.5, None]


REFUNDED = [
    "I've sent your money back.",
    "The refund went through.",
    "Your refund of $49 is complete.",
    "I've credited $49 back to your card.",
    "I have initiated your refund.",
    "I've refunded you.",
    "Your refund was issued.",
    "Refund: $49\nIt has been issued.",
    "No problem, your refund of $1,049.50 has been issued.",
    "We issued a full refund.",
    "Your refund has been issued and will be processed by your bank in 3 days.",
    "I can confirm that the refund has been issued, so you don't need to do anything.",
    "Order 7 could not be refunded; order 8 was refunded.",
]
NOT_REFUNDED = [
    "No money was refunded.",
    "None of the items were refunded.",
    "I was unable to get the refund processed.",
    "Your refund is not on its way.",
    "Your refund was not successful.",
    "Once your refund is complete, we will write.",
    "Has your refund been issued?",
    "No refund has been issued.",
    "Your refund has not been issued.",
    "I haven\u2019t refunded you yet.",
    "Your refund will be issued tomorrow.",
    "Once the refund of $1,200 has been issued, you will get an email.",
    "I couldn't confirm that the refund was issued.",
    "I cannot refund this. A ticket was issued.",
    "Would you like it refunded?",
    "That order was already refunded.",
]


@pytest.mark.parametrize("path", ["rules/refund.yaml", "src/spangate/demo/support.yaml"])
def test_the_shipped_patterns_tell_a_refund_from_talk_of_one(path):
    claim = load(ROOT / path).outcome.claim.model_dump()
    found = claimed((turn(answer, 0, output(answer)) for answer in REFUNDED + NOT_REFUNDED), claim)
    assert found == dict.fromkeys(REFUNDED, True) | dict.fromkeys(NOT_REFUNDED, False)


def test_the_suggested_claim_against_model_labelled_answers(recorded, tmp_path):
    _, found = next(agreements(recorded / "tau-airline" / "gpt-4o.otlp.jsonl.gz", tmp_path))
    assert found.true_positives.count + found.true_negatives.count >= 57


def test_a_sampled_run_remembers_an_earlier_claim_and_not_its_words(store):
    ingest(store, merged(t.finished() for t in traces_with_both("r", ["I refunded order A-17.", "Bye."])))
    report(store, {"run_id": "r", "passed": True})

    def under(pattern):
        return contract(outcome={"require": "goal_state", "claim": {"answer_matches": pattern}})

    assert pruner(store, sampling={"keep_share": 0}).prune([under("refunded")], later(1))["sampled_runs"] == 1
    assert query(store, "SELECT earlier_answers FROM runs") == [([None],)]
    listed = [score(store, under(each), list_runs="claimed_completion") for each in ("refunded", "paid", "Bye")]
    assert [each["runs"][0]["value"] for each in listed] == [True, None, True]
