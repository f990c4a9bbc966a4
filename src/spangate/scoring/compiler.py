"""A rule as SQL: its kind's query, narrowed by `when` and `families`."""

import re

from spangate.contract.expressions import RUN, STEP, enclosed, is_about_steps, words_in
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.duck import Parameters


def offences(rule: Rule, values: Parameters) -> str:
    """`run_id, step, violated, reason` for each offending step that the rule applies to, or may."""
    query = f"SELECT run_id, step, violated, reason FROM ({rule.kind.query(values)}) WHERE violated IS NOT false"
    if rule.sql and not rule.compares_pseudonyms:
        query += f"""
            UNION ALL
            SELECT run_id, step, NULL, 'The rule''s query names a value that was redacted.'
            FROM calls WHERE {_hidden(rule.sql.root, values)}
        """
    if rule.when and is_about_steps(rule.when):
        hidden = "false" if rule.compares_pseudonyms else _hidden(rule.when, values)
        steps = f"SELECT run_id, step, {_applies(rule.when, _unrecorded(rule.when), hidden)} AS applies FROM {STEP}"
        whole = f"SELECT run_id, any_true(list(applies)) AS applies FROM ({steps}) GROUP BY run_id"
        query = (
            _narrowed(query, whole, "run_id") if rule.kind.judges_whole_run else _narrowed(query, steps, "run_id, step")
        )
    return _narrowed(query, runs, "run_id") if (runs := runs_in_scope(rule, values)) else query


def runs_in_scope(rule: Rule, values: Parameters) -> str | None:
    """`run_id` and whether the rule `applies` to that run, or None if it applies to all."""
    tests = [enclosed(rule.when)] if rule.when and not is_about_steps(rule.when) else []
    if rule.families:
        tests.append(f"task_family IN {values.bind(rule.families)}")
    if not tests:
        return None
    applies = _applies(" AND ".join(tests), "evidence = 'partial'", "NOT has_top_span")
    return f"SELECT run_id, {applies} AS applies FROM {RUN}"


def reported_failures(contract: Contract, values: Parameters) -> str:
    """The successful-looking tool steps that `failed_when` names."""
    cases = " ".join(f"WHEN {s.condition(values)} THEN {values.bind(s.error_type)}" for s in contract.failed_when)
    return f"""
        SELECT run_id, step, CASE {cases or "WHEN false THEN ''"} END AS error_type_reported
        FROM given_steps
        WHERE kind = 'tool' AND status = 'ok' AND error_type_reported IS NOT NULL
    """


def _applies(condition: str, excuses_null: str, excuses_false: str) -> str:
    """As in a WHERE clause, NULL means no, unless evidence is missing. An error is unknown."""
    test = enclosed(condition)
    return f"""CASE
        WHEN try({test}) THEN true
        WHEN try({test} IS NULL) IS NULL OR (try({test}) IS NULL AND {excuses_null}) OR {excuses_false} THEN NULL
        ELSE false
    END"""


def _unrecorded(condition: str) -> str:
    """Whether a step lacks what the condition reads. Arguments that were cut off are stored as one JSON string."""
    result = " OR (status = 'ok' AND result IS NULL)" if re.search(r"(?i)\bresult\b", condition) else ""
    return f"""(arguments IS NULL OR arguments LIKE '"{{%'{result})"""


def _hidden(sql: str, values: Parameters) -> str:
    words = f"{values.bind(words_in(sql))}::VARCHAR[]"
    return f"(hides(arguments, {words}) OR hides(result, {words}))"


def _narrowed(query: str, scope: str, key: str) -> str:
    return f"""
        SELECT offence.run_id, offence.step, violated AND applies AS violated,
            concat(reason, CASE WHEN applies IS NULL THEN ' Whether the rule applies there is unknown.' END) AS reason
        FROM ({query}) AS offence LEFT JOIN ({scope}) AS scope USING ({key})
        WHERE applies IS NOT false
    """
