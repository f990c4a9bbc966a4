import copy
import sys

import pytest

from spangate.authoring import runner

_judged = {}


@pytest.fixture(autouse=True)
def _own_modules(monkeypatch):
    """The runner imports each test's sandbox into this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("till", "till_server"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def _judge_each_suite_once(monkeypatch):
    """Judging rule tests is pure, and a capture of one incident judges the same cases in many tests."""
    judge = runner.judge

    def once(suite, contract, settings):
        key = suite.model_dump_json(exclude_unset=True), contract.model_dump_json(), repr(settings)
        if key not in _judged:
            _judged[key] = judge(suite, contract, settings)
        return copy.deepcopy(_judged[key])

    monkeypatch.setattr(runner, "judge", once)
