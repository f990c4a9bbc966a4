"""Whether each run claimed success."""

from spangate.contract.model import Contract
from spangate.duck import Parameters


def query(contract: Contract, values: Parameters) -> str:
    """`run_id` and `claimed`, over the evaluator's `runs` and `steps`."""
    claim = contract.outcome.claim
    said = f"regexp_matches(final_answer, {values.bind(claim.answer_matches)})" if claim else "NULL"
    return f"SELECT run_id, coalesce(claimed_success, {said}) AS claimed FROM runs"
