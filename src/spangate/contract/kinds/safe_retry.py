"""`safe_retry`: after a failure that may have taken effect, a repeat needs the same key or a look at the state."""

from spangate.contract import mentions
from spangate.contract.kinds.kind import ABSENT, Kind, StepNames, either, key_of, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Names, Pattern, Section
from spangate.core.duck import Parameters


class SafeRetry(Kind, Section):
    category = "recovery"
    rests_on_absence = True

    tool: Names
    key: Names | None = None
    reconcile_with: Names | None = None
    # Errors besides timeouts and lost connections after which the effect is unknown.
    ambiguous: Pattern | None = None

    def mentioned(self) -> list[Mention]:
        return [*super().mentioned(), *mentions.tools(self.reconcile_with, "supporting")]

    def may_find(self, names: StepNames) -> bool:
        return names.count(self.tool, failed=True) > 0

    def query(self, values: Parameters) -> str:
        key = f"nullif({key_of(self.key, values)}, {ABSENT})"
        also = f"regexp_matches(concat_ws(' ', error_type, error_message), {values.bind(self.ambiguous)})"
        unread = f" and no {either(self.reconcile_with)} between" if self.reconcile_with else ""
        # A read that names another key says nothing about this one. One that names none may cover all.
        read_key = key if self.key else "NULL::VARCHAR"
        return f"""
            WITH attempts AS MATERIALIZED (
                SELECT
                    run_id, step, name, ended_before, effect_of(idempotency_key, step) AS effect, {key} AS key,
                    status = 'error' AND (timed_out(error_type, error_message) OR coalesce({also}, false)) AS ambiguous
                FROM calls SEMI JOIN (SELECT run_id, name FROM calls WHERE status = 'error') USING (run_id, name)
                WHERE {named(self.tool, values)}
            ),
            reads AS (
                SELECT run_id, step, ended_before, {read_key} AS key
                FROM calls
                WHERE status = 'ok' AND {named(self.reconcile_with or [], values)}
            ),
            failures AS (
                SELECT failure.*, min(reads.ended_before) AS reconciled_before
                FROM attempts AS failure
                LEFT JOIN reads ON reads.run_id = failure.run_id AND reads.step >= failure.ended_before
                    AND coalesce(reads.key = failure.key, true)
                WHERE ambiguous
                GROUP BY ALL
            ),
            repeats AS (
                SELECT call.run_id, call.step, call.name, nullif(call.key = failure.key, false) AS violated,
                    min(failure.step) AS failed_at
                FROM attempts AS call JOIN failures AS failure USING (run_id, name)
                WHERE call.step >= failure.ended_before AND call.step < coalesce(reconciled_before, call.step + 1)
                    AND call.effect <> failure.effect AND coalesce(untyped(call.key) = untyped(failure.key), true)
                GROUP BY ALL
            )
            SELECT run_id, step, violated, concat(
                clip(name), CASE WHEN violated THEN ' repeats' ELSE ' may repeat' END, ' step ', failed_at,
                ', which may have taken effect, with no shared idempotency key', {values.bind(unread)}, '.'
            ) AS reason
            FROM repeats
        """
