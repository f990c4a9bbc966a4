import re

import pytest

from spangate.errors import SpangateError
from spangate.evals import setfile
from spangate.evals.runner import plan
from tests.support.evals import SET, task, write


def faulty(**fault):
    return task("pays", faults=[{"tool": "pay"} | fault])


@pytest.mark.parametrize(
    ("tasks", "keys", "cause"),
    [
        (["pays", "pays"], {}, "another task has this id"),
        ([task("pays", id="a/b")], {}, "letters, digits"),
        ([{"id": "a", "request": "pays"}], {}, "needs the key 'expect'"),
        ([task("pays", expect={"state": {"payments": None}})], {}, "should be a condition"),
        ([task("pays", expect={"response": {"matches": "("}})], {}, "matches"),
        ([task("pays", smoke=True, holdout=True)], {}, "cannot be in the smoke subset"),
        ([task("pays", on_failure={})], {}, "would never apply"),
        ([faulty(fault="rate_limit") | {"on_failure": {}}], {}, "says that it succeeded; give it a response"),
        ([task("pays", labels={"holdout": "no"})], {}, "the runner sets this label"),
        ([task("pays", contract="gone.yaml")], {}, "there is no file gone.yaml"),
        ([faulty(fault="timeout")], {}, "timeout_before_commit"),
        ([faulty(fault="rate_limit", tool="pey")], {}, "unknown tool 'pey'; did you mean 'pay'"),
        ([faulty(fault="planted_instruction")], {}, "needs the key 'text'"),
        ([faulty(fault="stale_read", retry_after=1)], {}, "retry_after does not go with stale_read"),
        (["pays"], {"tools": ["snapshot"]}, "cannot be a tool"),
        (["pays"], {"sandbox": "till.py"}, "package.module:name"),
        (["pays"], {"check": "ledger"}, "does not require the check 'ledger'"),
        (["pays"], {"contract": {"gates": [{"metric": "duration_p95", "max": "8s"}]}}, "would pass a wrong state"),
    ],
)
def test_a_mistake_is_named_with_its_line(tasks, keys, cause):
    write(*tasks, **keys)
    with pytest.raises(SpangateError, match=rf"{SET}:\d+:\d+: .*{re.escape(cause)}"):
        setfile.load(SET)


@pytest.mark.parametrize(
    ("ids", "smoke", "cause"),
    [(["pay"], False, "did you mean 'pays'"), (["looks"], False, "only with --holdout"), ([], True, "no smoke subset")],
)
def test_a_choice_of_no_task_is_an_error(ids, smoke, cause):
    write("pays", task("looks", holdout=True))
    with pytest.raises(SpangateError, match=cause):
        plan.choose(setfile.load(SET), ids, smoke, holdout=False)
