-- The rows of `sampled` for some runs: each run, what it remembers, its steps without their content, and its spans' fingerprints.
WITH outlined AS (
    SELECT * REPLACE (
        NULL::VARCHAR AS arguments, NULL::VARCHAR AS result, NULL::VARCHAR AS error_message,
        NULL::VARCHAR AS user_input, NULL::VARCHAR AS idempotency_key
    )
    FROM steps SEMI JOIN runs USING (run_id)
),
outlines AS (
    SELECT run_id, list(outlined ORDER BY step) AS outline FROM outlined GROUP BY run_id
),
memories AS (
    SELECT run_id, map_from_entries(list({key: key, value: value} ORDER BY key)) AS memory
    FROM (SELECT run_id, key, any_value(value) AS value FROM entries GROUP BY ALL)
    GROUP BY run_id
),
printed AS (
    SELECT run_id, list(DISTINCT fingerprint) AS fingerprints
    FROM (SELECT run_id, unnest(trace_ids) AS trace_id FROM runs) JOIN prints USING (trace_id)
    GROUP BY run_id
)
SELECT
    runs.* REPLACE (
        $now AS sampled_at,
        memory AS remembered,
        NULL::VARCHAR AS user_request,
        list_transform(earlier_answers, lambda answer: NULL::VARCHAR) AS earlier_answers
    ),
    coalesce(outline, []) AS outline,
    fingerprints
FROM runs JOIN memories USING (run_id) JOIN printed USING (run_id) LEFT JOIN outlines USING (run_id)
ORDER BY last_received_at, run_id
