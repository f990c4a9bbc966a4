"""A metric that a contract defines in SQL: one number for each run."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from spangate.contract.expressions import RUN, STEP, RunValue, StepCondition, columns_of, enclosed, enclosed_query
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

    def query(self) -> str:
        """`run_id` and `value`. What cannot be computed for a run is NULL."""
        if self.run is not None:
            return f"SELECT run_id, try({enclosed(self.run)}::DOUBLE) AS value FROM {RUN}"
        if self.sql is not None:
            return f"SELECT run_id, sum(value::DOUBLE) AS value FROM {enclosed_query(self.sql)} GROUP BY run_id"
        test = enclosed(self.steps or "")
        return f"""
            SELECT run_id, CASE WHEN hits > 0 OR NOT coalesce(failed OR evidence = 'partial', evidence = 'partial')
                THEN coalesce(hits, 0)::DOUBLE END AS value
            FROM runs LEFT JOIN (
                SELECT run_id, countif(try({test})) AS hits, bool_or(try({test} IS NULL) IS NULL) AS failed
                FROM {STEP} GROUP BY run_id
            ) USING (run_id)
        """
