"""What an evaluation leaves behind, and an agent in an environment of its own."""

import json
import sys
import threading
import venv
from pathlib import Path

import opentelemetry.sdk.trace
import pytest

from spangate.contract.load import load
from spangate.errors import SpangateError
from spangate.evals.runner import targets
from spangate.gate import decisions
from spangate.scoring.selection import Selection
from tests.support import pipeline
from tests.support.evals import AGENT, SET, against, evaluate, gates, planned, task, write

LENIENT = {"gates": [{"metric": "verified_completion", "min": 0.2, "basis": "point"}]}


def later(store, **options):
    return pipeline.gate(store, load(Path("till.yaml")), "v1", **options)


def test_a_later_gate_gives_the_runners_own_reasons(store):
    write("pays", "pays apologises", task("pays pays", incident="INC-1"), "pays raises", contract=LENIENT)
    own, again = gates(evaluate(store)), gates(later(store))
    for name, decision in {"finished": "inconclusive", "response": "fail", "regressions": "fail"}.items():
        assert (again[name]["decision"], again[name]["reason"]) == (decision, own[name]["reason"])
    assert again["trials"]["decision"] == "pass"
    ((gap,),) = pipeline.query(store, "SELECT evidence_gap FROM runs WHERE evidence = 'partial'")
    assert gap.startswith("the trial crashed: it raised RuntimeError at till.py")
    one = later(store, selection=Selection(where="task_id = 'pays'"))
    assert (against(one), one["subset"]) == ({}, True)


def test_a_later_gate_waits_for_every_trial_and_a_subset_releases_no_canary(store):
    write(task("pays", smoke=True), task("looks pays", smoke=True), "pays pays", contract=LENIENT)
    stop = threading.Event()
    with pytest.raises(SpangateError, match="stopped after 1 of 2"):
        evaluate(store, planned(smoke=True), stop=stop, progress=lambda *_: stop.set())
    assert "1 of the 2 trials" in gates(report := later(store))["trials"]["reason"]
    assert report["decision"] == "inconclusive"
    evaluate(store, planned(smoke=True), resume=True)
    assert later(store)["decision"] == "pass"
    assert decisions.latest(store, load(Path("till.yaml")).hash, "v1") is None
    ((agent,),) = pipeline.query(store, "SELECT DISTINCT agent FROM runs")
    assert agent and later(store, selection=Selection(agent=agent))["decision"] == "pass"
    assert decisions.latest(store, load(Path("till.yaml")).hash, "v1", agent) is None


def test_an_agent_runs_under_another_python_and_the_report_is_a_page(store):
    venv.create("env", symlinks=True)
    with pytest.raises(SpangateError, match="install opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http"):
        targets.one_of(AGENT, None, None, [], "env")
    (packages,) = Path("env").glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(str(Path(opentelemetry.sdk.trace.__file__).parents[3]))
    # Whatever copy of spangate the environment has, the agent gets the runner's.
    (packages / "spangate.py").write_text("raise ImportError")
    (packages / "only_there.py").write_text("from till import agent")
    write("pays", "pays raises", task("pays pays", labels={"x": "<script>"}))
    arguments = ("eval", "run", SET, "--agent", "only_there:agent", "--python", "env", "--release", "v1", "-j", 1)
    pipeline.cli(*arguments, "--store", store.location, "-o", "r.html", "-o", "r.json", expect=1)
    report, page = json.loads(Path("r.json").read_text()), Path("r.html").read_text()
    assert [run["state"] for run in report["evaluation"]["runs"] if run["ending"] == "finished"] == [True, False]
    assert "overview" not in report
    assert all(text in page for text in ("Fail: release v1", '"row">pays-pays<', "it raised RuntimeError"))
    assert '"row">pays<' not in page
    assert "only_there.py" in [path.name for path in targets.one_of("only_there:f", None, None, [], "env").files()]


@pytest.mark.parametrize(
    ("agent", "python", "cause"),
    [
        (AGENT, "nowhere/python", "neither a program"),
        (AGENT, "true", "does not run as"),
        (None, sys.executable, "only"),
    ],
)
def test_a_python_that_cannot_run_the_agent_is_refused(agent, python, cause):
    with pytest.raises(SpangateError, match=cause):
        targets.one_of(agent, None if agent else "cat", None, [], python)
