"""`safe_retry`: after a failure that may have taken effect, a repeat needs the same key or a look at the state."""

from spangate.contract import mentions
from spangate.contract.kinds.kind import ABSENT, Kind, StepNames, either, key_of, named
from spangate.contract.mentions import Mention
from spangate.contract.values import Names, Pattern, Section
from spangate.core.duck import Parameters

_LEVELS = "range(log2(last_step)::INT + 1)"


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
        return names.count(self.tool, failed=True) > 0 and names.any_repeated(self.tool)

    def query(self, values: Parameters) -> str:
        key = f"nullif({key_of(self.key, values)}, {ABSENT})"
        also = f"regexp_matches(concat_ws(' ', error_type, error_message), {values.bind(self.ambiguous)})"
        unread = f" and no {either(self.reconcile_with)} between" if self.reconcile_with else ""
        # A read that names another key says nothing about this one. One that names none may cover all.
        read_key = key if self.key else "NULL::VARCHAR"
        return f"""
            WITH attempts AS MATERIALIZED (
                SELECT *, untyped(key) AS loose_key, max(step) OVER (PARTITION BY run_id, name) AS last_step
                FROM (
                    SELECT
                        run_id, step, name, ended_before, effect_of(idempotency_key, step) AS effect, {key} AS key,
                        status = 'error' AND (timed_out(error_type, error_message) OR {also}) AS ambiguous
                    FROM calls SEMI JOIN (SELECT run_id, name FROM calls WHERE status = 'error') USING (run_id, name)
                    WHERE {named(self.tool, values)}
                )
            ),
            reads AS (
                SELECT run_id, bucket, step,
                    min(ended_before) OVER (PARTITION BY run_id, bucket ORDER BY step DESC) AS first_end
                FROM (
                    SELECT run_id, step, ended_before, unnest(buckets_of(key)) AS bucket
                    FROM (
                        SELECT run_id, step, ended_before, {read_key} AS key
                        FROM calls SEMI JOIN (FROM attempts WHERE ambiguous) USING (run_id)
                        WHERE status = 'ok' AND {named(self.reconcile_with or [], values)}
                    )
                )
            ),
            -- A failure is open from its end until a read that began after it has ended.
            failures AS (
                SELECT
                    failure.run_id, name, failure.step, effect, key, loose_key, last_step, ended_before AS opens,
                    least(min(first_end), last_step + 1) AS closes
                FROM (SELECT *, unnest(buckets_matching(key)) AS bucket FROM attempts WHERE ambiguous) AS failure
                ASOF LEFT JOIN reads
                    ON reads.run_id = failure.run_id AND reads.bucket = failure.bucket AND ended_before <= reads.step
                GROUP BY failure.run_id, name, failure.step, effect, key, loose_key, last_step, ended_before
            ),
            -- A segment tree, so that no call is compared with every failure: block b of a level has the steps with
            -- step >> level = b. The first and last whole blocks of each level cover the steps at which one is open.
            blocks AS (
                SELECT run_id, name, bucket, if(bucket = 'any', NULL, key) AS key, level, block, effect,
                    min(step) AS step
                FROM (
                    SELECT *, unnest([((opens - 1) >> level) + 1, (closes >> level) - 1]) AS block
                    FROM (
                        SELECT *, unnest({_LEVELS}) AS level
                        FROM (SELECT *, unnest(buckets_of(loose_key)) AS bucket FROM failures)
                    )
                )
                WHERE opens <= block * (1 << level) AND (block + 1) * (1 << level) <= closes
                GROUP BY ALL
            ),
            repeats AS (
                SELECT call.run_id, call.step, call.name, nullif(call.key = failure.key, false) AS violated,
                    min(failure.step) AS failed_at
                FROM (
                    SELECT *, unnest({_LEVELS}) AS level
                    FROM (SELECT *, unnest(buckets_matching(loose_key)) AS bucket FROM attempts)
                ) AS call
                -- A call shares its effect with at most one of two, so a block's first two failures stand for all.
                JOIN (
                    FROM blocks
                    QUALIFY row_number() OVER (PARTITION BY run_id, name, bucket, key, level, block ORDER BY step) <= 2
                ) AS failure USING (run_id, name, bucket, level)
                WHERE call.step >> level = block AND call.effect <> failure.effect
                GROUP BY ALL
            )
            SELECT run_id, step, violated, concat(
                clip(name), CASE WHEN violated THEN ' repeats' ELSE ' may repeat' END, ' step ', failed_at,
                ', which may have taken effect, with no shared idempotency key', {values.bind(unread)}, '.'
            ) AS reason
            FROM repeats
        """
