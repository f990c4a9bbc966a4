-- Repeats, retries, escalations and spend, from a run's calls alone.
WITH numbered AS (
    SELECT
        * REPLACE (hash(result) AS result), canonical(without_key(arguments)) AS same,
        row_number() OVER run AS turn, countif(status = 'ok') OVER run AS successes
    FROM calls
    WINDOW run AS (PARTITION BY run_id ORDER BY step)
),
compared AS (
    SELECT
        *,
        lag(status) OVER alike AS last_status, lag(result) OVER alike AS last_result, lag(turn) OVER alike AS last_turn,
        lag(successes) OVER alike AS last_successes, lag(idempotency_key) OVER alike AS last_key,
        lag(arguments) OVER (PARTITION BY run_id, name ORDER BY step) IS NULL OR arguments IS NULL AS blind,
        row_number() OVER (PARTITION BY run_id, name ORDER BY step) > 1 AS tool_again
    FROM numbered
    WINDOW alike AS (PARTITION BY run_id, name, same ORDER BY step)
),
counted AS (
    SELECT
        run_id,
        bool_or(blind AND tool_again) AS doubtful,
        countif(same IS NOT NULL AND status = 'ok' AND last_status = 'ok' AND result IS NOT DISTINCT FROM last_result) AS repeats,
        countif(
            same IS NOT NULL AND last_status = 'error' AND successes - (status = 'ok')::INT = last_successes
            AND NOT coalesce(idempotency_key = last_key, false)
        ) AS retries,
        countif(status = 'ok' AND ({undoes} OR (same IS NOT NULL AND last_status = 'ok' AND turn > last_turn + 1))) AS returns,
        countif(status = 'ok' AND (kind = 'handoff' OR {escalates})) AS escalations,
        sum(cost_usd) AS spend
    FROM compared
    GROUP BY run_id
)
SELECT
    run_id,
    CASE WHEN repeats > 0 OR doubtful IS NOT true THEN coalesce(repeats, 0) END::BIGINT AS repeated_calls,
    CASE WHEN retries > 0 OR doubtful IS NOT true THEN coalesce(retries, 0) END::BIGINT AS unreconciled_retries,
    CASE WHEN returns > 0 OR doubtful IS NOT true THEN coalesce(returns, 0) END::BIGINT AS backtracks,
    coalesce(escalations, 0)::BIGINT AS escalations,
    spend AS tool_spend
FROM runs LEFT JOIN counted USING (run_id)
