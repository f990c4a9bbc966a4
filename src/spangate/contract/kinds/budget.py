"""`budget`: limits on what one run, or one conversation, may spend."""

from typing import Literal, Self

from pydantic import model_validator

from spangate.contract.kinds.kind import Kind
from spangate.contract.values import Amount, Count, Duration, Section
from spangate.core.duck import Parameters

# For each limit: the run's total, the total up to and including a step, and the word for it.
_SO_FAR = "OVER (PARTITION BY run_id ORDER BY step)"
_MEASURES = {
    "steps": ("runs.steps", "step", "steps"),
    "tool_calls": (
        "runs.tool_calls",
        f"countif(kind = 'tool' AND status IN ('ok', 'error')) {_SO_FAR}",
        "tool calls",
    ),
    "model_calls": ("runs.model_calls", f"countif(kind = 'model') {_SO_FAR}", "model calls"),
    "tokens": (
        "runs.input_tokens + runs.output_tokens",
        f"sum(coalesce(input_tokens, 0) + coalesce(output_tokens, 0)) {_SO_FAR}",
        "tokens",
    ),
    "cost_usd": ("round(runs.cost_usd, 9)", f"round(sum(cost_usd) {_SO_FAR}, 9)", "USD"),
    "duration": ("runs.duration_s", "(epoch_us(end_time) - epoch_us(run_start)) / 1e6", "seconds"),
}


class Budget(Kind, Section):
    category = "budgets"
    judges_whole_run = True

    steps: Count | None = None
    tool_calls: Count | None = None
    model_calls: Count | None = None
    tokens: Count | None = None
    cost_usd: Amount | None = None
    duration: Duration | None = None
    scope: Literal["run", "conversation"] = "run"

    @property
    def looks_back(self) -> bool:
        return self.scope == "conversation"

    @property
    def limits(self) -> dict[str, float]:
        return self.model_dump(exclude_none=True, exclude={"scope"})

    @model_validator(mode="after")
    def _limits_something(self) -> Self:
        if not self.limits:
            raise ValueError(f"needs at least one of {', '.join(_MEASURES)}")
        return self

    def query(self, values: Parameters) -> str:
        over = _over_in_conversation if self.looks_back else _over
        return " UNION ALL ".join(over(values.bind(limit), *_MEASURES[name]) for name, limit in self.limits.items())


def _over(limit: str, total: str, running: str, unit: str) -> str:
    """Where the total is not recorded, the steps that are recorded may still be enough to exceed the limit."""
    return f"""(
        WITH suspects AS (
            SELECT run_id, start_time AS run_start, steps AS last_step, {total} AS total
            FROM runs
            WHERE coalesce({total} > {limit}, true)
        ),
        crossings AS (
            SELECT run_id, min(step) AS step, max(spent) AS spent
            FROM (SELECT run_id, step, {running} AS spent FROM steps JOIN suspects USING (run_id))
            WHERE spent > {limit}
            GROUP BY run_id
        )
        SELECT
            run_id,
            coalesce(step, CASE WHEN total IS NOT NULL THEN nullif(last_step, 0) END) AS step,
            coalesce(total, spent) > {limit} AS violated,
            coalesce(
                'The run took ' || CASE WHEN total IS NULL THEN 'at least ' ELSE '' END
                    || canonical(round(coalesce(total, spent), 9)) || ' {unit}; its budget is '
                    || canonical({limit}) || '.',
                'How many {unit} the run took was not recorded.'
            ) AS reason
        FROM suspects LEFT JOIN crossings USING (run_id)
    )"""


def _over_in_conversation(limit: str, total: str, running: str, unit: str) -> str:
    """A run is at fault if it adds to a total that, with the runs that started before it, is over the limit."""
    return f"""(
        WITH turns AS (
            SELECT
                run_id, thread, runs.start_time AS run_start, runs.steps AS last_step, {total} AS total,
                runs.evidence = 'complete' AS is_complete
            FROM related_runs AS runs JOIN threads USING (run_id)
        ),
        so_far AS (SELECT run_id, step, {running} AS spent FROM known_steps JOIN turns USING (run_id)),
        summed AS (
            SELECT
                *,
                coalesce(sum(seen) OVER earlier, 0) AS before,
                total NOTNULL AND bool_and(total NOTNULL AND is_complete IS true) OVER earlier IS NOT false AS is_exact
            FROM (
                SELECT turns.*, coalesce(total, most, 0) AS seen
                FROM turns LEFT JOIN (SELECT run_id, max(spent) AS most FROM so_far GROUP BY ALL) USING (run_id)
            )
            WINDOW earlier AS (
                PARTITION BY thread ORDER BY run_start, run_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            )
        ),
        crossings AS (
            SELECT run_id, min(step) AS step
            FROM so_far JOIN summed USING (run_id)
            WHERE spent > 0 AND round(before + spent, 9) > {limit}
            GROUP BY run_id
        )
        SELECT
            run_id,
            CASE WHEN is_over THEN coalesce(step, nullif(last_step, 0)) END AS step,
            nullif(is_over, false) AS violated,
            CASE
                WHEN is_over THEN 'With this run, the conversation took '
                    || CASE WHEN is_exact THEN '' ELSE 'at least ' END || canonical(round(before + seen, 9))
                    || ' {unit}; its budget is ' || canonical({limit}) || '.'
                ELSE 'How many {unit} the conversation took was not wholly recorded.'
            END AS reason
        FROM (SELECT *, seen > 0 AND round(before + seen, 9) > {limit} AS is_over FROM summed)
        LEFT JOIN crossings USING (run_id)
        WHERE is_over OR (NOT is_exact AND total IS DISTINCT FROM 0)
    )"""
