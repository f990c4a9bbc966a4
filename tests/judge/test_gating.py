import json
from pathlib import Path

import pytest

from spangate.judge.label_files import Label
from spangate.judge.review import Review
from spangate.scoring.selection import Selection
from tests.support.judges import GATE, by_politeness, calibrate, chat, completion, scripted, verdict, with_judge
from tests.support.pipeline import cli_json, gate, ingest, query, report, score
from tests.support.spans import Trace, merged

RULES = with_judge()
LABELS = {f"known-{n}": n < 20 for n in range(40)}


def fill(store, traces):
    ingest(store, merged(trace.finished() for trace in traces))


def decide(store, rules=RULES, release="v1"):
    (found,) = gate(store, rules, release)["gates"]
    return found["decision"], found["reason"]


def judge_and_calibrate(store):
    known = [chat(run_id, "Thank you" if good else "Go away", "v0") for run_id, good in LABELS.items()]
    fill(store, [*known, *(chat(f"r{n}") for n in range(25))])
    with scripted() as endpoint:
        endpoint.judge(store, RULES)
    assert "0 runs labelled as passing" in decide(store)[1]
    assert calibrate(store, RULES, LABELS)["meets_bar"]


@pytest.fixture
def calibrated(prefilled):
    """v0 has the labelled runs, half of them rude, and v1 is polite. All are judged."""
    return prefilled(judge_and_calibrate)


def test_a_calibrated_judge_passes_and_fails_releases(calibrated):
    assert decide(calibrated)[0] == "pass"
    (failed,) = gate(calibrated, RULES, "v0")["gates"]
    assert (failed["decision"], failed["value"], failed["limit"], failed["example_runs"][0]) == (
        "fail",
        0.5,
        0.8,
        "known-20",
    )
    listed = score(calibrated, RULES, list_runs="judges.tone")["runs"]
    assert [run["value"] for run in listed] == [False] * 20 + [True] * 45


@pytest.mark.parametrize("changed", [{"rubric": "Brief."}, {"model": "large"}])
def test_a_calibration_vouches_for_no_other_rubric_or_model(calibrated, endpoint, changed):
    rules = with_judge(changed)
    assert "20 without a verdict" in decide(calibrated, rules)[1]
    endpoint.script = lambda _: completion(verdict())
    endpoint.judge(calibrated, rules)
    decision, reason = decide(calibrated, rules)
    assert (decision, "true negative rate (0 of 20)" in reason) == ("inconclusive", True)


def test_a_model_that_changes_behind_its_name_loses_its_calibration(calibrated, endpoint):
    fill(calibrated, [chat("later")])
    endpoint.script = lambda request: by_politeness(request) | {"model": "small-2"}
    assert endpoint.judge(calibrated, RULES)["judges"]["tone"]["judged"] == 1
    assert "not calibrated" in decide(calibrated)[1]
    assert endpoint.judge(calibrated, RULES)["judges"]["tone"]["judged"] == 65
    assert decide(calibrated)[0] == "pass"


def test_labels_that_contradict_a_judge_take_it_off_the_gate_until_withdrawn(calibrated):
    assert calibrate(calibrated, RULES, {"r0": False, "r1": False})["meets_bar"] is False
    assert decide(calibrated)[0] == "inconclusive"
    assert calibrate(calibrated, RULES, {"r0": None, "r1": None, "absent": True})["missing_runs"] == ["absent"]
    assert decide(calibrated)[0] == "pass"


def test_a_file_of_verdicts_vouches_for_nothing(calibrated):
    rules = with_judge({"rubric": "Brief."})
    Path("rules.yaml").write_text(json.dumps(rules.to_json()))
    Path("labels").write_text("\n".join(json.dumps({"run_id": k, "passed": v}) for k, v in LABELS.items()))
    options = ("--labels", "labels", "--verdicts", "labels", "--rules", "rules.yaml", "--store", calibrated.path)
    assert cli_json("judge", "calibrate", *options)["meets_bar"]
    assert "not calibrated" in decide(calibrated, rules)[1]


def test_runs_without_a_verdict_on_their_present_content_are_unknown(calibrated, endpoint):
    traces = [chat(f"late-{n}") for n in range(8)]
    fill(calibrated, traces)
    assert "leaves 8 runs unknown" in decide(calibrated)[1]
    endpoint.judge(calibrated, RULES)
    assert decide(calibrated)[0] == "pass"
    ingest(calibrated, merged(trace.request([trace.tool("insult", at=(0.2, 0.3))]) for trace in traces))
    assert "leaves 8 runs unknown" in decide(calibrated)[1]


def test_a_judge_neither_verifies_a_run_nor_clears_a_violation(calibrated):
    blocker = {"id": "no-lookups", "severity": "blocker", "forbid_tools": "lookup"}
    verified = {"id": "state", "metric": "verified_completion", "min": 0.5}
    decided = gate(calibrated, with_judge(rules=[blocker], outcome={"require": "judges.tone"}, gates=[GATE, verified]))
    found = {each["id"]: each["decision"] for each in decided["gates"]}
    assert (decided["decision"], found) == ("fail", {"tone": "pass", "no-lookups": "fail", "state": "inconclusive"})


def test_a_gate_reads_the_chosen_sample_and_not_the_runs_judged_for_their_risk(calibrated, endpoint):
    """All the risky runs are polite and all the others rude, so the verdicts as a whole look good."""
    rules = with_judge({"sample": 0.2}, tools={"mutating": "refund"})
    fill(calibrated, [chat(f"risky-{n}", release="v2", tools=["refund"]) for n in range(50)])
    fill(calibrated, [chat(f"plain-{n}", "Go away", "v2", attributes={"eval.label.tenant": n}) for n in range(50)])
    rate = endpoint.judge(calibrated, rules, Selection(releases=["v2"]))["judges"]["tone"]["releases"]["v2"]
    ((judged, share),) = query(
        calibrated, "SELECT count(*), avg(passed::INT) FROM verdicts JOIN runs USING (run_id) WHERE release = 'v2'"
    )
    assert (judged, rate["unknown"]) == (2 * rate["of"], 0)
    assert rate["rate"] < 0.6 < 0.7 < share
    assert 10 < rate["of"] < 30
    assert decide(calibrated, rules, "v2")[0] == "fail"
    sliced = gate(calibrated, with_judge({"sample": 0.2}, gates=[GATE | {"by": "tenant"}]), "v2")["gates"]
    assert len(sliced) == 51


def test_copies_of_one_run_do_not_calibrate_a_judge(store, endpoint):
    copies = [Trace(run_id, attributes={"eval.task.id": run_id}) for run_id in LABELS]
    for trace in copies:
        trace.model("Thank you" if LABELS[trace.run_id] else "Go away")
    fill(store, copies)
    endpoint.judge(store, RULES)
    found = calibrate(store, RULES, LABELS)
    assert (found["kappa"], found["true_negative_rate"]["lower"], found["meets_bar"]) == (1, pytest.approx(0.05), False)


def test_a_run_reviewed_because_of_a_verdict_counts_only_against_the_judge(calibrated, endpoint):
    rules = with_judge(outcome={"require": "goal_state"})
    fill(calibrated, [chat("flagged", "Go away"), chat("wronged", "Sorry"), chat("missed", "Thanks, fool")])
    report(calibrated, {"run_id": "flagged", "passed": True}, {"run_id": "missed", "passed": False})
    ingest(calibrated, (cut := Trace()).request([cut.tool("lookup", more={"eval.run.id": "partial"})]))
    endpoint.judge(calibrated, rules)
    said = {"partial": True, "flagged": False, "wronged": True, "missed": False, "r0": True}
    labels = [("tone", Label(run_id=run_id, passed=passed, reviewer="ana")) for run_id, passed in said.items()]
    Review(calibrated).label(rules, labels, from_queue=True)
    found = calibrate(calibrated, rules)
    assert (found["set_aside"], found["true_negative_rate"]["of"], found["true_positive_rate"]["of"]) == (2, 21, 22)
    assert found["disagreements"] == [
        {"run_id": "missed", "label": False, "verdict": True, "reason": "It said: Thanks, fool"},
        {"run_id": "wronged", "label": True, "verdict": False, "reason": "It said: Sorry"},
    ]
