"""Contracts and settings in the spellings that people, templates and word processors give them."""

import pytest

from spangate.app import settings
from spangate.contract.load import parse
from spangate.errors import MalformedError


def contract(body):
    return parse(f"contract: c\n{body}\n", "c.yaml")


def test_quoted_numbers_and_spelt_units_mean_the_same():
    body = """
outcome: {{require: goal_state}}
rules: [{{id: r, budget: {{tool_calls: {}, cost_usd: {}, duration: {}}}}}]
gates: [{{metric: false_success, max: {}}}]
canary: {{require_gate: {}, settle: {}}}"""
    clean = contract(body.format(6, 0.5, "1h30m", 0.05, "true", 45))
    assert contract(body.format("'6'", "'0.50'", "1 Hour 30 min", "'0.05'", "yes", "'45'")).hash == clean.hash
    assert contract(body.format(6.0, "0.50", "90 minutes", "0.050", "True", "45 sec")).hash == clean.hash


def test_a_number_is_text_as_it_was_written():
    found = contract("version: 1.10\nrules: [{id: 007, forbid_tools: [a]}]")
    assert (found.version, found.rules[0].id) == ("1.10", "007")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('outcome: {claim: {answer_matches: "\\bdone\\b"}}', r"c.yaml:2:35: in double quotes \\b is a backspace"),
        ("rules: [{id: r, forbid_tools: [\u201cdelete\u201d]}]", "curly quotes"),
        ("rules: [{id: r, forbid_tools: [delete\xa0]}]", r"U\+00A0"),
        ("version:\xa01\ndescription: d", "no-break space"),
        ("tools:\n  mutating: refund, delete", r"would be one name; write a list"),
        ("canary: {settle: 1M}", "is not a duration"),
        ("gates: [{metric: false_success, max: '0,05'}]", "is not a rate"),
        ("rules:\n\t- id: r", "not tabs"),
    ],
)
def test_text_that_would_be_misread_is_named(body, words):
    with pytest.raises(MalformedError, match=words):
        contract(body)


def test_an_escaped_backslash_and_quoted_curly_quotes_are_meant():
    assert contract('description: "\u201c\\\\b\u201d"').description == "\u201c\\b\u201d"


def test_an_order_number_that_starts_a_comment_gets_a_warning(caplog):
    contract("description: refund order #123\nversion: 2 #1 was withdrawn")
    assert caplog.messages == ["c.yaml:2: '#123' starts a comment; to keep it, quote the text"]


def test_settings_in_another_encoding_are_refused(tmp_path):
    (path := tmp_path / "spangate.toml").write_text('[redaction]\nkeys = ["contrase\xf1a"]', encoding="cp1252")
    with pytest.raises(MalformedError, match="not UTF-8"):
        settings.load({"SPANGATE_CONFIG": str(path)})
