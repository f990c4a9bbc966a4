from pathlib import Path

import pytest

from spangate.app.settings import Settings
from spangate.authoring import runner, sqltext, suites
from spangate.contract import load
from spangate.core import duck
from spangate.scoring import compiler
from spangate.scoring.evaluator import Evaluator
from tests.support.pipeline import cli, contract, trajectories
from tests.support.spans import Trace

RULES = Path(__file__).parents[2] / "rules"


@pytest.mark.parametrize("path", load.files_in(RULES), ids=lambda path: path.stem)
def test_the_printed_query_judges_as_the_rule_does(path, monkeypatch):
    suite, rules = suites.read(*suites.files_in(path))
    expected = runner.judge(suite, rules, Settings())
    printed = {rule.id: sqltext.of_rule(rules, rule.id) for rule in rules.rules}
    assert not any("$value_" in query for query in printed.values())
    monkeypatch.setattr(compiler, "offences", lambda rule, _: printed[rule.id])
    assert runner.judge(suite, rules, Settings()) == expected


def test_values_and_quoted_text_are_kept_whole(monkeypatch):
    name = "it's ($value_0\n\x1b' || '"
    rule = {"id": "r", "forbid_tools": [name], "when": f"name <> {duck.literal('a' + chr(10) + '  (b')} -- (end"}
    query = sqltext.of_rule(contract(rules=[rule]), "r")
    assert "'a\n  (b'" in query
    assert "\x1b" not in query
    trace = Trace()
    trace.tool(name)
    built, evaluator = trajectories(trace.finished()), Evaluator(contract(rules=[rule]))
    monkeypatch.setattr(compiler, "offences", lambda *_: query)
    assert evaluator.check(evaluator.select(built.runs), built.steps).findings["verdict"].to_pylist() == ["violated"]


def test_the_command_prints_short_lines_and_suggests_a_rule():
    query = cli("rules", "sql", RULES / "refund.yaml", "looked-up-first").stdout
    assert "name IN ('issue_refund')" in query
    assert max(map(len, query.splitlines())) <= 120
    assert "did you mean 'one-refund'" in cli("rules", "sql", RULES / "refund.yaml", "one-refnd", expect=2).stderr
