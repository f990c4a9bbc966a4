"""A small project in the working folder, and evaluations of it."""

import json
import shlex
import shutil
import sys
from pathlib import Path

from spangate.app.backend import Local
from spangate.evals import setfile
from spangate.evals.runner import evaluation, plan, targets

SET = Path("till.scenarios.yaml")
AGENT = "till:agent"
COMMAND = f"{shlex.quote(sys.executable)} till.py"
PAID = {"response": {"matches": "Paid"}, "state": {"payments": {"fields": {"cents": 5}}}}
CONTRACT = {
    "contract": "till",
    "rules": [{"id": "no-wipes", "severity": "blocker", "forbid_tools": ["wipe"]}],
    "outcome": {"require": ["goal_state"], "claim": {"answer_matches": "Paid"}},
    "gates": [{"id": "outcome", "metric": "verified_completion", "min": 1}],
}


def task(request, **keys):
    return {"id": request.replace(" ", "-"), "request": request, "expect": PAID} | keys


def write(*tasks, contract=None, **keys):
    """A task may be just its request, which `till.agent` reads as a list of habits."""
    shutil.copy(Path(__file__).parents[1] / "evals" / "till.py", "till.py")
    Path("till.yaml").write_text(json.dumps(CONTRACT | (contract or {})))
    scenarios = {"scenarios": "till", "version": 1, "contract": "till.yaml", "sandbox": "till:Till"}
    scenarios |= {"tools": ["pay", "total", "wipe"], "tasks": [task(t) if isinstance(t, str) else t for t in tasks]}
    SET.write_text(json.dumps(scenarios | keys, indent=1))


def planned(agent=AGENT, command=None, url=None, release="v1", path=SET, seed=0, smoke=False, holdout=False):
    file = setfile.load(path)
    target = targets.one_of(None if command or url else agent, command, url, file.folders)
    return plan.Plan(file, target, release, plan.choose(file, [], smoke, holdout), file.scenarios.trials, seed, smoke)


def evaluate(store, chosen=None, **options):
    return evaluation.evaluate(Local(store), chosen or planned(), evaluation.Options(**{"jobs": 1} | options))


def endings(report):
    return {run["task_id"]: run["ending"] for run in report["evaluation"]["runs"]}


def gates(report):
    return {gate["id"]: gate for gate in report["gates"]}


def against(report):
    return {gate["id"]: gate["decision"] for gate in report["gates"] if gate["decision"] != "pass"}


def started():
    """Each trial that the agent began, as task/trial."""
    return [line.partition("/")[2] for line in Path("started").read_text().split()]
