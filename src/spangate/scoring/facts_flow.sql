-- How values flow through a run, followed by their words: runs of letters and digits, without JSON's keys.
WITH texts AS (
    SELECT run_id, step, 'heard' AS part, user_input AS text FROM steps WHERE user_input IS NOT NULL
    UNION ALL SELECT run_id, step, 'used', result FROM steps WHERE kind = 'model' AND result IS NOT NULL
    UNION ALL SELECT run_id, steps + 1, 'used', final_answer FROM runs
    UNION ALL SELECT run_id, step, 'used', arguments FROM calls
    UNION ALL SELECT run_id, step, 'learned', result FROM calls WHERE status = 'ok'
),
words AS MATERIALIZED (
    SELECT run_id, step, part, unnest(list_distinct(regexp_extract_all(
        lower(regexp_replace(text, '"[\w-]+"\s*:|\\[nrt]', ' ', 'g')), '\pN+|\pL[\pL\pN]{{2,}}'
    ))) AS word
    FROM texts
),
-- The step whose result first brought each word into the run, if a result did.
news AS MATERIALIZED (
    SELECT run_id, word, min(step) AS step, max(step) FILTER (part = 'used') AS last_used
    FROM words
    GROUP BY run_id, word
    HAVING min(step) FILTER (part = 'learned') < coalesce(min(step) FILTER (part <> 'learned'), 2 ** 53)
),
reads AS (
    SELECT *, lag(step) OVER run AS last_step, lag(is_read) OVER run AS after_read,
        lag(ended_before) OVER run <= step AND lag(requested_by) OVER run IS DISTINCT FROM coalesce(requested_by, 0) AS waited
    FROM (SELECT *, kind = 'tool' AND status = 'ok' AND NOT ({mutates} OR {escalates} OR {undoes}) AS is_read FROM calls)
    WINDOW run AS (PARTITION BY run_id ORDER BY step)
),
ignored AS (
    SELECT run_id, count(*) AS ignored
    FROM (SELECT run_id, step FROM news GROUP BY ALL HAVING max(last_used) IS NULL)
    SEMI JOIN (FROM reads WHERE is_read) USING (run_id, step)
    GROUP BY run_id
),
-- A read that waited for the one before, and took nothing from it or from the user meanwhile.
avoidable AS (
    SELECT run_id, count(*) AS avoidable
    FROM reads
    ANTI JOIN (
        SELECT used.run_id, used.step, news.step AS last_step
        FROM words AS used JOIN news USING (run_id, word) WHERE part = 'used'
    ) USING (run_id, step, last_step)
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
