-- The runs that one check covers, each with what is already stored for it.
WITH addressed AS (
    SELECT
        run_id,
        -- Over every run, selected or not, since any of them may have changed the state. A tie counts as later.
        count(*) OVER (
            PARTITION BY list_transform({source_keys}, lambda name: keys[name])
            ORDER BY coalesce(start_time, last_received_at) DESC
        ) > 1 AS superseded
    FROM stored_runs
),
selected AS (
    SELECT run_id, release, keys, end_time, has_top_span
    FROM stored_runs AS run
    WHERE {selected} AND coalesce(try({applies}), NOT has_top_span)
),
latest AS (
    SELECT run_id, passed, effect, observed_at, expected::VARCHAR AS expected, observed::VARCHAR AS observed
    FROM outcomes
    WHERE check_name = {check}
),
once_passed AS (
    SELECT DISTINCT run_id, true AS had_passed FROM outcome_history WHERE check_name = {check} AND passed
)
SELECT selected.*, superseded, latest.* EXCLUDE (run_id), coalesce(had_passed, false) AS had_passed
FROM selected
JOIN addressed USING (run_id)
LEFT JOIN latest USING (run_id)
LEFT JOIN once_passed USING (run_id)
WHERE {due}
ORDER BY end_time, run_id
