"""A metric that a contract defines in SQL: one number for each run."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from spangate.contract import mentions, syntax, unseen
from spangate.contract.expressions import (
    RUN,
    STEP,
    RunValue,
    StepCondition,
    columns_of,
    enclosed,
    enclosed_query,
    type_of,
)
from spangate.contract.mentions import Mention
from spangate.contract.unseen import Scope
from spangate.contract.values import Section


def _returns_values(query: str) -> str:
    if not {"run_id", "value"} <= set(columns_of(query)):
        raise ValueError("should return run_id and value")
    return query


class CustomMetric(Section):
    run: RunValue | None = None
    steps: StepCondition | None = None
    sql: Annotated[str, AfterValidator(_returns_values)] | None = None
    better: Literal["lower", "higher"] = "lower"
    description: str | None = None

    @model_validator(mode="after")
    def _has_one_definition(self) -> Self:
        if sum(part is not None for part in (self.run, self.steps, self.sql)) != 1:
            raise ValueError("needs exactly one of run, steps and sql")
        return self

    def mentioned(self) -> list[Mention]:
        tree = syntax.of_query(self.sql) if self.sql else syntax.of_expression(self.run or self.steps or "")
        return list(mentions.in_sql(tree))

    def query(self) -> str:
        """`run_id` and `value`. What cannot be computed is NULL, and so is a zero that rests on unseen content."""
        if self.run is not None:
            value, scope = f"try({enclosed(self.run)}::DOUBLE)", Scope(RUN)
            if type_of(self.run, RUN) == "BOOLEAN":
                known = f"{unseen.surely(self.run, scope)} = {unseen.possibly(self.run, scope)}"
            else:
                known = f"{value} > 0 OR NOT {unseen.affects(self.run, scope)}"
            return f"SELECT run_id, CASE WHEN {known} THEN {value} END AS value FROM {RUN}"
        if self.sql is not None:
            blind = unseen.rows_for(self.sql)
            known = f"HAVING sum(value::DOUBLE) > 0 OR run_id NOT IN (SELECT run_id FROM ({blind}))" if blind else ""
            return f"SELECT run_id, sum(value::DOUBLE) AS value FROM {enclosed_query(self.sql)} GROUP BY run_id {known}"
        test = self.steps or ""
        return f"""
            SELECT run_id, CASE WHEN hits > 0 OR NOT coalesce(unsure OR evidence = 'partial', evidence = 'partial')
                THEN coalesce(hits, 0)::DOUBLE END AS value
            FROM runs LEFT JOIN (
                SELECT
                    run_id, countif({unseen.surely(test, Scope(STEP))}) AS hits,
                    bool_or({unseen.possibly(test, Scope(STEP))} OR try({enclosed(test)} IS NULL) IS NULL) AS unsure
                FROM {STEP} GROUP BY run_id
            ) USING (run_id)
        """
