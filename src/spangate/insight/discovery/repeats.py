"""Loops, blind retries and duplicate effects. The rule kinds say what each is, so a pattern and its rule agree."""

import polars as pl
import pyarrow as pa

from spangate.contract.kinds.kind import key_of
from spangate.contract.kinds.no_loops import NoLoops
from spangate.contract.model import Contract
from spangate.core import duck
from spangate.insight.drafting import effects
from spangate.scoring import rule_database
from spangate.scoring.evaluator import Evaluator
from spangate.store.lookup import having

CONTRACT = Contract.model_validate(
    {
        "contract": "discover",
        "rules": [
            {"id": "loop", "no_loops": {}},
            {"id": "blind_retry", "no_blind_retry": {}},
            {"id": "duplicate_effect", "at_most_once": {"tool": "*"}},
        ],
    }
)
_LOOPS = NoLoops()
# SQL for a number that calls share when rules take their arguments to be equal. NULL if those were not recorded.
KEY = f"nullif(hash({key_of(None, duck.Parameters())}), hash(NULL))"


def among(runs: pa.Table, steps: pa.Table, calls: pl.DataFrame) -> pl.DataFrame:
    """`run, step, kind, name, cycle` of each call that breaks one of the rules. A call has its `row` in `steps`."""
    found = [pl.DataFrame(schema={"run_id": pl.String, "step": pl.Int64, "kind": pl.String})]
    for rule, suspects in zip(CONTRACT.rules, _suspects(steps, calls), strict=True):
        if len(suspects):
            own = having(runs, "run_id", pa.array(suspects["run_id"].unique(), pa.string()))
            broken = Evaluator(CONTRACT).violations(rule, own, _taken(steps, suspects))
            found.append(pl.DataFrame(broken).with_columns(kind=pl.lit(rule.id)))
    offences = pl.concat(found)
    # The last calls of a loop go at least once round its cycle, and no further back than its start.
    latest = pl.concat_list(pl.col("name").shift(back) for back in range(_LOOPS.max_cycle))
    named = (
        calls.join(offences, "run_id", "semi").sort("run", "step").select("run_id", "run", "step", "name", cycle=latest)
    )
    cycle = pl.when(pl.col("kind") == "loop").then(pl.col("cycle").list.drop_nulls().list.unique().list.sort())
    return offences.join(named, ["run_id", "step"]).select("run", "step", "kind", "name", cycle=cycle)


def loops(calls: pl.DataFrame) -> pl.DataFrame:
    """Those of some calls that break `no_loops`. Each has its run's `row`, `step`, `name`, and `KEY` as `arguments`."""
    repeated = calls.drop_nulls("arguments").filter(pl.len().over("row", "name", "arguments") > _LOOPS.max_repeats)
    suspects = calls.select("row", "step", "name", "arguments").join(repeated, "row", "semi")
    if suspects.is_empty():
        return suspects
    values = duck.Parameters()
    query = f"""
        WITH calls AS (SELECT row AS run_id, step, name::VARCHAR AS name, arguments::VARCHAR AS arguments FROM suspects)
        SELECT run_id AS row, step FROM ({_LOOPS.query(values)}) WHERE violated
    """
    with rule_database.session(steps=len(suspects)) as db:
        db.register("suspects", suspects.with_columns(pl.col("name").cast(pl.String)).to_arrow())
        return suspects.join(pl.DataFrame(duck.fetch(db, query, values)), ["row", "step"], "semi")


def _suspects(steps: pa.Table, calls: pl.DataFrame) -> list[pl.DataFrame]:
    """For each rule, the calls that it needs to see. The rules are slow, and few calls repeat another exactly."""
    again = calls.select("row", "run", "run_id", "name", "status").filter(pl.len().over("run", "name") > 1).sort("row")
    with rule_database.session() as db:
        db.register("again", _taken(steps.select(["arguments"]), again))
        keys = duck.fetch(db, f"SELECT {KEY} FROM again")[0]
    alike = ["run", "name", "key"]
    again = again.with_columns(key=pl.Series(keys)).drop_nulls("key")
    again = again.with_columns(times=pl.len().over(alike)).filter(pl.col("times") > 1)
    names = again["name"].unique().drop_nulls()
    writers = [name for name in names if effects.of_tool(name, effects.Declared(), effects.Usage([])).kind != "reads"]
    return [
        calls.join(again.filter(pl.col("times") > _LOOPS.max_repeats), "run", "semi"),
        again.filter((pl.col("status") == "error").any().over(alike)),
        again.filter(pl.col("name").is_in(writers)),
    ]


def _taken(steps: pa.Table, calls: pl.DataFrame) -> pa.Table:
    """A filter, since `take` would first join the pieces of each column."""
    wanted = pl.repeat(False, len(steps), eager=True).scatter(calls["row"], True)
    return steps.filter(wanted.to_arrow())
