-- What came of a run's reads. data_flow.py provides `texts` and `news`.
WITH reads AS (
    SELECT *, lag(step) OVER run AS last_step, lag(is_read) OVER run AS after_read,
        lag(ended_before) OVER run <= step AND lag(requested_by) OVER run IS DISTINCT FROM coalesce(requested_by, 0) AS waited
    FROM (SELECT *, kind = 'tool' AND status = 'ok' AND NOT ({mutates} OR {escalates} OR {undoes}) AS is_read FROM calls)
    WINDOW run AS (PARTITION BY run_id ORDER BY step)
),
ignored AS (
    SELECT run_id, count(*) AS ignored
    FROM (SELECT run_id, source AS step FROM news WHERE news.step IS NULL)
    SEMI JOIN (FROM reads WHERE is_read) USING (run_id, step)
    GROUP BY run_id
),
-- A read that waited for the one before, and took nothing from it or from the user meanwhile.
avoidable AS (
    SELECT run_id, count(*) AS avoidable
    FROM reads
    ANTI JOIN (SELECT run_id, step, source AS last_step FROM news) USING (run_id, step, last_step)
    ASOF LEFT JOIN (SELECT run_id, step FROM texts WHERE part = 'heard') AS heard USING (run_id, step)
    WHERE is_read AND after_read AND waited AND coalesce(heard.step < last_step, true)
    GROUP BY run_id
),
blind AS (
    SELECT DISTINCT run_id, true AS blind FROM texts WHERE text IS NULL
)
SELECT
    run_id,
    CASE WHEN blind IS NULL THEN coalesce(ignored, 0) END AS ignored_results,
    CASE WHEN blind IS NULL THEN coalesce(avoidable, 0) END AS avoidable_sequential
FROM runs LEFT JOIN ignored USING (run_id) LEFT JOIN avoidable USING (run_id) LEFT JOIN blind USING (run_id)
