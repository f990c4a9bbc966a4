"""A contract and a set in the working folder, and captures into them."""

import json
from pathlib import Path

from spangate.app.backend import Local
from spangate.app.settings import Settings
from spangate.authoring import suites, testing
from spangate.evals import setfile
from spangate.evals.capture import capturing
from tests.support.pipeline import ingest
from tests.support.spans import Trace

SET, TESTS = Path("s.scenarios.yaml"), Path("c.test.yaml")
HEAD = "scenarios: s\nversion: 1\ncontract: c.yaml\nsandbox: world:World\ntools: [lookup, pay, get_payments, wipe]\n"
TASKS = "tasks:\n  - {id: first, request: Hello., expect: {}}\n"
LOOKED_UP = {"id": "looked-up", "require_before": {"tool": "pay", "earlier": "lookup", "same": ["id"]}}
ONCE = {"id": "once", "at_most_once": {"tool": "pay", "key": ["id"]}}
NO_WIPES = {"id": "no-wipes", "forbid_tools": "wipe"}


def project(*rules, **keys):
    contract = {
        "contract": "c",
        "rules": list(rules),
        "outcome": {"require": ["goal_state"], "claim": {"answer_matches": "Paid"}},
        "gates": [{"id": "outcome", "metric": "pass_rate", "min": 1}],
    }
    Path("c.yaml").write_text(json.dumps(contract | keys))
    SET.write_text(HEAD + TASKS)


def trace(*calls, run_id="r", words="Pay A.", **options):
    """Each call is written like "pay A", and succeeds."""
    made = Trace(run_id, **options)
    made.model(hears=words)
    for call in calls:
        name, _, subject = call.partition(" ")
        made.tool(name, {"id": subject}, {"id": subject})
    return made


def send(store, *traces):
    for each in traces:
        each.model("Paid.", hears=" ")
    ingest(store, *(each.finished() for each in traces))


def capture(store, run_id="r", settings=None, backend=None, **options):
    """Also asserts that every rule test passes afterwards."""
    request = capturing.Request(run_id, SET, **{"incident": "INC-1", "expect": "{}"} | options)
    report = capturing.capture(backend or Local(store), request, settings or Settings())
    assert testing.run(*suites.read(TESTS), settings or Settings())["passed"]
    return report


def new_case():
    return suites.read(TESTS)[0].cases[-1]


def new_task():
    return setfile.load(SET).scenarios.tasks[-1]


def calls_in(turn):
    return [f"{step.tool} {step.args['id']}".strip() if step.tool else "model" for step in turn.steps]
