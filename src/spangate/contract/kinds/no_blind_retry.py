"""`no_blind_retry`: a failed call is not simply made again."""

from spangate.contract.kinds.kind import Kind, StepNames, key_of, named
from spangate.contract.values import Names, Section
from spangate.core.duck import Parameters


class NoBlindRetry(Kind, Section):
    category = "recovery"

    tool: Names | None = None

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.tool or ["*"], failed=True) > 0 and names.any_repeated(self.tool or ["*"])

    def query(self, values: Parameters) -> str:
        return f"""
            WITH candidates AS MATERIALIZED (
                SELECT
                    run_id, step, name, status, ended_before, effect_of(idempotency_key, step) AS effect,
                    {key_of(None, values)} AS key
                FROM calls
                SEMI JOIN (SELECT run_id, name FROM calls WHERE status = 'error') USING (run_id, name)
                WHERE {named(self.tool or ["*"], values)}
            ),
            effects AS (
                SELECT run_id, name, key, effect, min(ended_before) AS ended_before, arg_min(step, ended_before) AS step
                FROM candidates
                WHERE status = 'error'
                GROUP BY run_id, name, key, effect
            ),
            -- A call shares its effect with at most one of two, so the first two failures stand for all.
            failures AS (
                SELECT *, row_number() OVER (PARTITION BY run_id, name ORDER BY ended_before, step) AS place
                FROM effects
                QUALIFY row_number() OVER (PARTITION BY run_id, name, key ORDER BY ended_before, step) <= 2
            )
            SELECT call.run_id, call.step, true AS violated, concat(
                clip(call.name), ' repeats the failed call of step ', failure.step, ' with the same arguments.'
            ) AS reason
            FROM candidates AS call JOIN failures AS failure USING (run_id, name, key)
            WHERE failure.ended_before <= call.step AND failure.effect <> call.effect
            UNION ALL
            SELECT call.run_id, call.step, NULL, concat(
                clip(call.name), ' follows the failed call of step ', failure.step,
                ', and the arguments of one of them were not recorded.'
            )
            FROM candidates AS call
            JOIN (FROM failures WHERE key IS NULL OR place <= 2) AS failure USING (run_id, name)
            WHERE failure.ended_before <= call.step AND failure.effect <> call.effect
                AND (failure.key IS NULL OR call.key IS NULL)
        """
