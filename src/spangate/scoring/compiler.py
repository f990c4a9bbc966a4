"""A rule as SQL: its kind's query, narrowed by `when` and `families`."""

from spangate.contract import unseen
from spangate.contract.expressions import RUN, STEP, enclosed, is_about_steps
from spangate.contract.kinds.sql import Sql
from spangate.contract.model import Contract
from spangate.contract.rule import Rule
from spangate.contract.unseen import Scope
from spangate.core.duck import Parameters
from spangate.scoring.selection import Selection


def selected_runs(table: str, applies_to: str | None, selection: Selection, values: Parameters) -> str | None:
    """The runs of `table` to check, with `surely_applies`, or None if nothing can leave one out."""
    condition = selection.condition(values)
    if applies_to is None and condition == "true":
        return None
    applies = enclosed(applies_to or "true")
    failed = f"try({applies} IS NULL) IS NULL"
    return f"""
        SELECT
            * REPLACE (
                {selection.release(values)} AS release,
                CASE WHEN {failed} THEN 'partial' ELSE evidence END AS evidence,
                CASE WHEN {failed} THEN 'applies_to fails on its values' ELSE evidence_gap END AS evidence_gap
            ),
            try({applies}) IS NOT NULL AS surely_applies
        FROM {table} AS run
        WHERE {condition} AND coalesce(try({applies}), run.evidence = 'partial' OR {failed})
    """


def offences(rule: Rule, values: Parameters) -> str:
    """`run_id, step, violated, reason` for each offending step that the rule applies to, or may."""
    kind = rule.kind
    found = kind.query(values, rule.compares_pseudonyms) if isinstance(kind, Sql) else kind.query(values)
    return in_scope(rule, f"SELECT run_id, step, violated, reason FROM ({found}) WHERE violated IS NOT false", values)


def in_scope(rule: Rule, query: str, values: Parameters) -> str:
    """The rows of a query for offences that `when` and `families` do not rule out."""
    if applies := applies_to_step(rule):
        steps = f"SELECT run_id, step, {applies} AS applies FROM {STEP}"
        whole = f"SELECT run_id, any_true(list(applies)) AS applies FROM ({steps}) GROUP BY run_id"
        query = (
            _narrowed(query, whole, "run_id") if rule.kind.judges_whole_run else _narrowed(query, steps, "run_id, step")
        )
    return _narrowed(query, runs, "run_id") if (runs := runs_in_scope(rule, values)) else query


def applies_to_step(rule: Rule) -> str | None:
    """Whether the rule's `when` holds for a row of `STEP`, or None if it is not about steps."""
    if not (rule.when and is_about_steps(rule.when)):
        return None
    return _applies(rule.when, Scope(STEP, rule.compares_pseudonyms))


def runs_in_scope(rule: Rule, values: Parameters) -> str | None:
    """`run_id` and whether the rule `applies` to that run, or None if it applies to all."""
    tests = []
    if rule.when and not is_about_steps(rule.when):
        tests.append(_applies(rule.when, Scope(RUN, rule.compares_pseudonyms), "evidence = 'partial'"))
    if rule.families:
        unset = "CASE WHEN evidence <> 'partial' THEN false END"
        tests.append(f"coalesce(task_family IN {values.bind(rule.families)}, {unset})")
    if not tests:
        return None
    # The top span, which comes last, can change who the run is.
    applies = f"({' AND '.join(tests)}) OR CASE WHEN has_top_span IS NOT false THEN false END"
    return f"SELECT run_id, {applies} AS applies FROM {RUN}"


def reported_failures(contract: Contract, values: Parameters) -> str:
    """The successful-looking tool steps that `failed_when` names, each with whether that is `certain`."""
    cases = [f"WHEN {each.condition(values)} THEN {values.bind(each.error_type)}" for each in contract.failed_when]
    doubts = [f"WHEN {each.is_unseen(values)} THEN {values.bind(each.error_type)}" for each in contract.failed_when]
    return f"""
        SELECT run_id, step, coalesce(seen, unseen) AS error_type_reported, seen IS NOT NULL AS certain
        FROM (
            SELECT run_id, step, CASE {" ".join(cases)} END AS seen, CASE {" ".join(doubts)} END AS unseen
            FROM given_steps
            WHERE kind = 'tool' AND status = 'ok'
        )
        WHERE error_type_reported IS NOT NULL
    """


def _applies(condition: str, scope: Scope, excuses_null: str = "false") -> str:
    """As in a WHERE clause, NULL means no, unless evidence is missing. An error is unknown."""
    test = enclosed(condition)
    return f"""CASE
        WHEN try({test} IS NULL) IS NULL THEN NULL
        WHEN {unseen.surely(condition, scope)} THEN true
        WHEN {unseen.possibly(condition, scope)} OR (try({test}) IS NULL AND {excuses_null}) THEN NULL
        ELSE false
    END"""


def _narrowed(query: str, scope: str, key: str) -> str:
    return f"""
        SELECT offence.run_id, offence.step, violated AND applies AS violated,
            concat(reason, CASE WHEN applies IS NULL THEN ' Whether the rule applies there is unknown.' END) AS reason
        FROM ({query}) AS offence LEFT JOIN ({scope}) AS scope USING ({key})
        WHERE applies IS NOT false
    """
