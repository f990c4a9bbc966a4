import json
import signal
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from spangate.errors import NotFoundError, SpangateError
from tests.support import programs
from tests.support.evals import AGENT, COMMAND, SET, against, evaluate, planned, started, task, write
from tests.support.pipeline import eventually, query


def stop_after(runs, store, chosen=None):
    stop = threading.Event()
    with pytest.raises(SpangateError, match=f"stopped after {runs} of"):
        evaluate(store, chosen, stop=stop, progress=lambda _, __, done, ___: done == runs and stop.set())


@contextmanager
def waiting_runner(store, jobs=1):
    command = [sys.executable, "-m", "spangate", "eval", "run", SET, "--agent", AGENT, "--release", "v1"]
    with programs.started([*command, "--store", store.path, "--jobs", str(jobs)], Path("log")) as runner:
        eventually(Path("waiting").exists)
        yield runner


def test_a_resume_runs_only_what_is_left_and_keeps_the_failures(store):
    write("pays pays", "pays raises", "pays")
    stop_after(2, store)
    assert query(store, "SELECT * FROM decisions") == []
    report = evaluate(store, resume=True)
    assert (report["decision"], report["runs"]) == ("fail", 3)
    again = evaluate(store, resume=True)
    assert (report["evaluation"].pop("resumed"), again["evaluation"].pop("resumed")) == (2, 3)
    assert again == report
    assert started() == ["pays-pays/0", "pays-raises/0", "pays/0"]


def test_nothing_is_resumed_once_the_set_the_contract_or_the_agent_has_changed(store):
    write("pays", "looks pays")
    Path("helper.py").write_text("")
    stop_after(1, store)
    changes = [(SET, "looks pays", "pays looks"), ("till.yaml", '"min": 1', '"min": 0'), ("till.py", "Sorry", "No")]
    for name, old, new in [*changes, ("helper.py", "", "LIMIT = 2")]:
        text = Path(name).read_text()
        Path(name).write_text(text.replace(old, new))
        with pytest.raises(NotFoundError, match="there is nothing to resume"):
            evaluate(store, resume=True)
        Path(name).write_text(text)
    for other in (planned(release="v2"), planned(seed=1), planned("till:asynchronous"), planned(command=COMMAND)):
        with pytest.raises(NotFoundError, match="there is nothing to resume"):
            evaluate(store, other, resume=True)
    SET.write_text(f"# Only a comment.\n{SET.read_text()}")
    assert evaluate(store, resume=True)["decision"] == "pass"
    assert len(started()) == 2


def test_a_change_deep_in_the_agents_package_or_beside_its_script_is_noticed():
    write("pays")
    Path("shop/deep").mkdir(parents=True)
    seen = set()
    for name in ("shop/__init__.py", "shop/deep/prompts.py"):
        Path(name).write_text("X = 1")
        seen.add(planned("shop:run").fingerprint)
    for name in ("shop/run.js", "shop/tools.js"):
        Path(name).write_text("let x")
        seen.add(planned(command="node shop/run.js").fingerprint)
    assert len(seen) == 4


@pytest.mark.parametrize("target", [{}, {"command": COMMAND}, {"command": "python -m till"}])
def test_prompts_and_packages_beside_the_agent_are_noticed_and_its_logs_are_not(target):
    write("pays")
    for name in ("system_prompt.txt", "prompts/en/system.md", "lib/__init__.py", "lib/tools.py", "lib/prompt.j2"):
        before = planned(**target).target.files()
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
        assert len(planned(**target).target.files()) == len(before) + 1
    before = planned(**target).fingerprint
    for name in ("out.txt", "prompts.log", "lib/cache.db"):
        Path(name).write_text("x")
    assert planned(**target).fingerprint == before


def test_a_signal_lets_the_running_trial_end(store):
    write("pays waits", "pays")
    with waiting_runner(store) as runner:
        runner.send_signal(signal.SIGTERM)
        eventually(lambda: "Stopping when" in Path("log").read_text())
        Path("go").touch()
        assert runner.wait() == 2
    assert "stopped after 1 of 2 runs; add --resume" in Path("log").read_text()
    assert evaluate(store, resume=True)["decision"] == "pass"
    assert started() == ["pays-waits/0", "pays/0"]


def test_a_trial_that_a_killed_runner_cut_short_runs_once_more(store):
    write("pays", "pays waits", "looks pays")
    with waiting_runner(store) as runner:
        runner.kill()
    Path("go").touch()
    report = evaluate(store, resume=True)
    assert (report["decision"], report["runs"], report["evaluation"]["repeated"]) == ("pass", 3, 1)
    assert started() == ["pays/0", "pays-waits/0", "pays-waits/0-again", "looks-pays/0"]
    # The first attempt is no part of a baseline either.
    compared = evaluate(store, planned(release="v2"), baseline="v1")["comparison"]["verified_completion"]
    assert (compared["baseline"]["count"], compared["baseline"]["of"]) == (3, 3)


def test_a_repeat_does_not_clear_a_rule_that_the_first_attempt_broke(store):
    write("wipes pays waits")
    with waiting_runner(store) as runner:
        runner.send_signal(signal.SIGINT)
        eventually(lambda: "Stopping when" in Path("log").read_text())
        runner.send_signal(signal.SIGINT)
        assert runner.wait() == 2
    Path("go").touch()
    report = evaluate(store, resume=True)
    assert [run["ending"] for run in report["evaluation"]["runs"]] == ["finished", "interrupted"]
    assert against(report)["no-wipes"] == "fail"


def test_a_holdout_runs_only_on_request_and_each_use_is_recorded(store):
    write(task("pays", smoke=True), task("looks pays", holdout=True))
    log = Path("till.holdout.jsonl")
    assert [each.id for each in planned().tasks] == ["pays"]
    stop_after(1, store, planned(holdout=True))
    assert evaluate(store, planned(holdout=True), resume=True)["evaluation"]["holdout_uses"] == 1
    report = evaluate(store, planned(holdout=True, release="v2"))
    uses = [json.loads(line) for line in log.read_text().splitlines()]
    assert [(use["release"], use["tasks"]) for use in uses] == [("v1", ["looks-pays"]), ("v2", ["looks-pays"])]
    assert (uses[1]["evaluation"], 2) == (report["evaluation"]["id"], report["evaluation"]["holdout_uses"])
