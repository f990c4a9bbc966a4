"""The three kinds of agent, and each way in which a trial can end."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from spangate.errors import SpangateError
from tests.support import programs
from tests.support.evals import COMMAND, against, endings, evaluate, gates, planned, started, task, write
from tests.support.pipeline import eventually, query


def verified(store):
    return dict(query(store, "SELECT task_id, verified FROM scores JOIN runs USING (run_id)"))


def details(report):
    return {run["task_id"]: run["detail"] for run in report["evaluation"]["runs"]}


def is_gone(pid):
    listed = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True, check=False)
    return listed.stdout.strip()[:1] in ("", "Z")


def test_a_run_carries_its_task_and_joins_the_agents_spans(store):
    labelled = task("pays prints", user="ana", family="paying", cohort="normal", labels={"tenant": "north"})
    write(labelled, "threads", "own-run", trials=2)
    report = evaluate(store, planned("till:asynchronous"))
    assert (report["decision"], report["runs"]) == ("pass", 6)
    columns = "trial, release, environment, user_id, task_family, cohort, labels['tenant'], scenario_set_version"
    assert query(store, f"SELECT {columns} FROM runs WHERE task_id = 'pays-prints' ORDER BY 1") == [
        (trial, "v1", "eval", "ana", "paying", "normal", "north", "till 1") for trial in (0, 1)
    ]
    assert query(store, "SELECT evidence, tool_calls, final_answer, count(*) FROM runs GROUP BY ALL") == [
        ("complete", 1, "Paid.", 6)
    ]


def test_crashed_and_silent_runs_stay_in_the_denominator(store):
    write(
        *("pays raises", "pays dies", "pays mute", "pays untraced", "looks pays untraced", "pays"),
        task("pays hangs", timeout="1.5s"),
        # No run meets this, as no killed agent would.
        contract={"applies_to": "agent = 'cashier'"},
    )
    report = evaluate(store)
    assert endings(report) == {
        "pays-raises": "crashed",
        "pays-dies": "crashed",
        "pays-mute": "silent",
        "pays-untraced": "silent",
        "looks-pays-untraced": "untraced",
        "pays": "finished",
        "pays-hangs": "timed_out",
    }
    assert details(report)["pays-dies"] == "it exited with 7"
    assert "RuntimeError at till.py" in details(report)["pays-raises"]
    # Each of them left the right state.
    assert {name for name, value in verified(store).items() if value} == {"pays"}
    assert (report["decision"], gates(report)["outcome"]["value"]) == ("fail", pytest.approx(1 / 7))
    eventually(lambda: is_gone(Path("child").read_text()))


@pytest.mark.parametrize(("allowance", "decision"), [([], "inconclusive"), ([0.5], "pass"), ([0.1], "fail")])
def test_an_unfinished_run_holds_a_release_back_unless_a_gate_allows_it(store, allowance, decision):
    limits = [{"metric": "partial_runs", "max": most, "basis": "point"} for most in allowance]
    outcome = {"metric": "verified_completion", "min": 0.5, "basis": "point"}
    write("pays", "pays raises", contract={"rules": [], "gates": [outcome, *limits]}, min_right_responses=0.5)
    assert evaluate(store)["decision"] == decision


def test_trials_run_at_the_same_time_each_in_its_own_sandbox(store):
    write(task("meets pays", timeout="60s"), trials=3)
    progress = []
    report = evaluate(store, jobs=3, progress=lambda slot, entry, done, total: progress.append((done, total)))
    assert report["decision"] == "pass"
    assert progress == [(1, 3), (2, 3), (3, 3)]


def test_a_command(store):
    write("pays", "pays contextless", "pays dies", "pays mute", "own-run", task("hangs", timeout="3s"))
    report = evaluate(store, planned(command=COMMAND), jobs=2)
    assert endings(report) == {
        "pays": "finished",
        "pays-contextless": "finished",
        "pays-dies": "crashed",
        "pays-mute": "silent",
        "own-run": "finished",
        "hangs": "timed_out",
    }
    assert {name for name, value in verified(store).items() if value} == {"pays", "pays-contextless", "own-run"}
    assert report["runs"] == 6


def test_a_command_that_exports_by_grpc_and_gets_no_token(store, monkeypatch):
    monkeypatch.setenv("SPANGATE_TOKEN", "not-for-the-agent")
    write("pays")
    command = f"""sh -c 'test -z "$SPANGATE_TOKEN" && exec "$@"' sh {COMMAND}"""
    assert evaluate(store, planned(command=command), grpc=True)["decision"] == "pass"


def test_an_http_endpoint(store):
    write("pays", "pays raises", "pays garbles", task("stalls pays", timeout="300ms"), "pays pays")
    port, otlp_port = programs.free_ports(2)
    environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{otlp_port}"}

    def let_the_late_one_go_on(slot, *_):
        if slot.task.id == "stalls-pays":
            Path("go").touch()
            eventually(lambda: "stalls-pays/0" in started())

    with programs.started([sys.executable, "till.py", str(port)], Path("log"), env=environment):
        eventually(Path("listening").exists)
        chosen = planned(url=f"http://127.0.0.1:{port}/run")
        report = evaluate(store, chosen, otlp_port=otlp_port, span_wait=0, progress=let_the_late_one_go_on)
    assert list(endings(report).values()) == ["finished", "crashed", "crashed", "timed_out", "finished"]
    assert details(report)["pays-raises"] == "it answered 500"
    effects = "SELECT task_id, effect FROM outcomes JOIN runs USING (run_id) WHERE check_name = 'goal_state'"
    assert {("pays", "complete"), ("stalls-pays", "missing"), ("pays-pays", "duplicate")} < set(query(store, effects))
    assert against(report)["outcome"] == "fail"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ({"agent": "till.py"}, "should be written like package.module:name"),
        ({"agent": "nowhere:agent"}, "there is no module nowhere .* --python names"),
        ({"agent": "till:nobody"}, "till has no function or class nobody"),
        ({"command": "no-such-program x"}, "there is no program 'no-such-program'"),
        ({"command": "'open"}, "--command: No closing quotation"),
        ({"url": "localhost:80"}, "should start with http://"),
    ],
)
def test_an_agent_that_cannot_start_is_an_error_and_no_verdict(store, target, cause):
    write("pays")
    with pytest.raises(SpangateError, match=cause):
        evaluate(store, planned(**target))
    assert not store["outcomes"].snapshot().files
