import pytest

from spangate.contract.load import load, load_all, parse
from spangate.errors import SpangateError

FULL = """\
contract: refund
version: 3
applies_to: agent = 'support-agent'
rules:
  - id: approved-tools
    severity: blocker
    allow_tools: &tools [lookup_order, issue_refund]
  - {id: first, require_before: {tool: *tools, earlier: lookup_order, same: [order_id]}}
  - {id: retry, no_blind_retry: {}}
outcome:
  require: [goal_state]
  claim: {answer_matches: '(?i)\\bissued\\b'}
gates:
  - {id: outcome, metric: verified_completion, min: 0.95}
  - {id: latency, metric: duration_p95, max: 8s}
canary:
  false_abort_rate: 0.05
  outcome_deadline: 10m
  max_run_time: 2m
  settle: 30s
  unit: run
  abort_on:
    - {metric: verified_completion, min: 0.90, by: [tenant]}
    - {metric: false_success, worse_than_baseline: {margin: 0.02}}
"""


def errors(source):
    with pytest.raises(SpangateError) as raised:
        parse(source, "c.yaml")
    return str(raised.value)


def test_all_errors_come_at_once_with_their_places():
    source = """\
contract: refund
applies_to: agnt = 'x'
rules:
  - id: a
    severity: blokcer
    forbid_tool: [x]
  - id: a
    grounded: {tool: x, form: y}
  - {id: b, budget: {duration: soon}, allow_tools: []}
outcome: {claim: {answer_matches: '(?<!not) issued'}}
gates:
  - {metric: verifed_completion, min: 0.9}
  - {metric: false_success, max: 5}
version: 1
version: 2
"""
    expected = [
        ("2:13", '"agent"'),
        ("5:15", "did you mean 'blocker'?"),
        ("6:5", "did you mean 'forbid_tools'?"),
        ("7:9", "already used"),
        ("8:15", "needs the key 'args'"),
        ("8:25", "did you mean 'from'?"),
        ("9:21", "one kind"),
        ("9:32", "not a duration"),
        ("10:35", "look-around"),
        ("12:14", "did you mean 'verified_completion'?"),
        ("13:14", "outcome.require"),
        ("13:34", "not a rate"),
        ("15:1", "appears twice"),
    ]
    for line, (place, words) in zip(errors(source).splitlines()[1:], expected, strict=True):
        assert line.startswith(f"c.yaml:{place}: ")
        assert words in line


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("", "mapping"),
        ("contract: [x", "c.yaml:1:13: invalid YAML"),
        ("contract: x\nrules: [{id: a}]", "needs one of allow_tools"),
        ("contract: x\nrules: [{id: a, no_blind_retry: }]", "write {}"),
        ("contract: x\nrules: [{id: a, budget: {}}]", "at least one"),
        ("contract: x\ngates: [{metric: steps_p95}]", "exactly one limit"),
        ("contract: x\napplies_to: trial", "true or false"),
        ("contract: x\napplies_to: true) OR (true", "not a valid SQL expression"),
        ("contract: x\napplies_to: (SELECT count(*) > 0 FROM read_text('c.yaml'))", "subquery"),
        ("contract: !!python/object/apply:os.getcwd []", "invalid YAML"),
        ("a: " + "[" * 5000 + "]" * 5000, "nested"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)), "alias"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals(source, words):
    assert words in errors(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_hash_follows_the_meaning_and_not_the_bytes(tmp_path, encoding):
    path = tmp_path / "c.yaml"
    path.write_bytes(("# Refunds\n\n" + FULL.replace("10m", "600s")).replace("\n", "\r\n").encode(encoding))
    assert load(path).hash == parse(FULL).hash != parse(FULL.replace("0.95", "0.9")).hash


def test_a_frozen_contract_reads_back_the_same():
    loaded = parse(FULL)
    assert type(loaded)(**loaded.to_json()).to_json() == loaded.to_json()
    assert type(loaded)(**loaded.to_json()).rules == loaded.rules


def test_two_files_cannot_share_a_name(tmp_path):
    for name in ("a.yaml", "b.yml"):
        (tmp_path / name).write_text(FULL)
    with pytest.raises(SpangateError, match="also the contract 'refund'"):
        load_all(tmp_path)
