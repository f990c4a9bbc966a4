"""Whether each run claimed success, in any of its turns."""

import json

from spangate.contract.claim import Claim
from spangate.contract.kinds.kind import value_at
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.core.duck import Parameters
from spangate.scoring import rule_database
from spangate.scoring.sample import Sample

# Where a sentence ends, and where a clause starts that stands by itself.
# "I can't refund that, but I've refunded the other" is two.
_SENTENCE_END = r"[.!?;]+[\"')*_]*\s+|\\n|[\n\x{3002}\x{ff01}\x{ff1f}]|\s[\x{2013}-]\s|\x{2014}"
_NEW_CLAUSE = r"(?i)\b(but|however|although|and (I|we|it|you|your|the|no|will|should))\b|,\s+(so|and)\b"
_FENCED = r"(?s)^\s*```(?:json)?(.*)```\s*$"


def query(contract: Contract, values: Parameters) -> str:
    """`run_id` and `claimed`, over the evaluator's `runs`. A judge's claims come later, from `judge.claims`."""
    answers = "list_append(earlier_answers, final_answer)"
    said = _in_any(answers, contract.outcome.claim, values)
    return f"SELECT run_id, coalesce(claimed_success, {said}) AS claimed FROM runs"


def made_in(answer: str, claim: Claim | None) -> bool | None:
    """Whether one answer claims success, as far as its text shows."""
    values = Parameters()
    query = f"SELECT {_in_any('answers', claim, values)} FROM (SELECT [{values.bind(answer)}] AS answers)"
    with rule_database.session() as db:
        claimed: bool | None = duck.fetch_small(db, query, values)[0][0].as_py()
    return claimed


def gap(sample: Sample) -> float | None:
    """The claimed rate minus the verified rate, over the runs where both are known."""
    known = sample.select(gap="claimed::INT - verified::INT")["gap"].drop_nulls()
    return int(known.sum()) / len(known) if len(known) else None


def _in_any(answers: str, claim: Claim | None, values: Parameters) -> str:
    """SQL for whether any of a list of answers is a claim. It is NULL if none is, and one could be."""
    if claim is None or claim.judge:
        return "NULL::BOOLEAN"
    if claim.field is None:
        return f"any_true(list_transform({answers}, lambda answer: {_in_text('answer', claim, values)}))"
    documents = f"list_transform({answers}, lambda answer: regexp_replace(answer, {values.bind(_FENCED)}, '\\1'))"
    # A field that is null is there, and claims nothing.
    is_there = value_at(claim.field, values, r"regexp_replace(document, ':\s*null\b', ':false', 'g')") + " NOTNULL"
    is_unreadable = r"document IS NULL OR (regexp_matches(document, '^\s*\{') AND NOT json_valid(document))"
    value = value_at(claim.field, values, "document")
    each = f"""CASE
        WHEN {is_unreadable} THEN NULL WHEN {value} IS NULL THEN false ELSE {_in_value(value, claim, values)}
    END"""
    # A turn may be plain prose. But if no turn has the field, its name is probably wrong.
    return f"""CASE WHEN list_bool_or(list_transform({documents}, lambda document: {is_there}))
        THEN any_true(list_transform({documents}, lambda document: {each}))
    END"""


def _in_value(value: str, claim: Claim, values: Parameters) -> str:
    if claim.answer_matches is not None:
        test = _in_text("needle(leaf)", claim, values)
    elif claim.equals is None:
        test = """leaf NOT IN ('null', 'false', '""')"""
    else:
        options = claim.equals if isinstance(claim.equals, list) else [claim.equals]
        test = " OR ".join(f"same_value(leaf, {values.bind(json.dumps(option))})" for option in options)
    return f"any_true(list_transform(leaves({value}), lambda leaf: {test}))"


def _in_text(text: str, claim: Claim, values: Parameters) -> str:
    if claim.ignore_sentences is not None:
        cut = f"regexp_replace({text}, {values.bind(_SENTENCE_END)}, '\\0' || chr(31), 'g')"
        sentences = f"string_split(regexp_replace({cut}, {values.bind(_NEW_CLAUSE)}, chr(31) || '\\0', 'g'), chr(31))"
        ignored = " OR ".join(f"regexp_matches(sentence, {values.bind(each)})" for each in claim.ignore_sentences)
        kept = f"if({ignored}, '.' || chr(10), sentence)"
        text = f"array_to_string(list_transform({sentences}, lambda sentence: {kept}), '')"
    return f"list_transform([{text}], lambda said: says(said, {values.bind(claim.answer_matches)}))[1]"
