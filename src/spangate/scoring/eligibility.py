"""Which runs are eligible for an outcome. A run is let off only when everything known about it agrees."""

import pyarrow as pa
import pyarrow.compute as pc

from spangate.contract import syntax, unseen
from spangate.contract.expressions import RUN, STEP, enclosed, is_about_steps
from spangate.contract.kinds.kind import named
from spangate.contract.model import Contract
from spangate.core.duck import Parameters

# The column that `query` gives. Only runs under a contract with `outcome.eligible` have it.
RULED_OUT = "ruled_out"
# In a gate's `left_out`.
WHY = "not eligible for an outcome"


def query(contract: Contract, condition: str, values: Parameters) -> str:
    """`run_id`, and whether its spans rule the run out, over the evaluator's tables."""
    if is_about_steps(condition):
        # Most steps have no words of the user's, and that leaves nothing unknown.
        reads_words = any(read.column == "user_input" for read in syntax.reads(syntax.of_expression(condition)))
        misses = _misses(condition, STEP, unset="user_input IS NULL" if reads_words else "false")
        tested = f"SELECT run_id, bool_and({misses}) AS misses FROM {STEP} GROUP BY run_id"
    else:
        tested = f"SELECT run_id, {_misses(condition, RUN)} AS misses FROM {RUN}"
    mutates = named(contract.mutating_tools, values)
    return f"""
        SELECT
            run_id,
            coalesce(misses AND evidence = 'complete', false)
                -- Each trial of a scenario set has an ending to reach, even if that is to do nothing.
                AND scenario_set_version IS NULL
                AND run_id NOT IN (SELECT run_id FROM steps WHERE kind <> 'model' AND {mutates})
                AS {RULED_OUT}
        FROM runs LEFT JOIN ({tested}) USING (run_id)
    """


def eligible(runs: pa.Table, has_failure: pa.Array) -> pa.Array:
    """Never NULL. A run that may have claimed success, or that failed any check, is eligible whatever else holds."""
    let_off = pc.and_kleene(runs[RULED_OUT], pc.invert(pc.or_kleene(runs["claimed"], has_failure)))
    return pc.invert(let_off.fill_null(False)).combine_chunks()


def _misses(condition: str, source: str, unset: str = "false") -> str:
    """SQL for whether a row surely does not meet the condition. `unset` says where NULL counts as not meeting it."""
    possibly = unseen.possibly(condition, unseen.Scope(source))
    return f"(coalesce(NOT try({enclosed(condition)}), {unset}) AND NOT {possibly})"
