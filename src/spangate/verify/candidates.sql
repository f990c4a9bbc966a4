-- The runs that one check covers, each with what is already stored for it.
WITH addressed AS (
    SELECT
        run_id,
        -- Over every run, selected or not, since any of them may have changed the state. A tie counts as later.
        count(*) OVER (
            PARTITION BY list_transform({source_keys}, lambda name: keys[name])
            ORDER BY coalesce(start_time, last_received_at) DESC
        ) > 1 AS superseded,
        count(*) OVER (PARTITION BY coalesce(given_run_id, run_id)) > 1 AS shares_id
    FROM stored_runs
),
selected AS (
    SELECT run_id, release, keys, end_time, has_top_span, given_run_id, trace_ids[1] AS trace_id
    FROM stored_runs AS run
    WHERE {selected} AND coalesce(try({applies}), NOT has_top_span)
),
latest AS (
    SELECT run_id, passed, effect, observed_at, expected::VARCHAR AS expected, observed::VARCHAR AS observed
    FROM outcome_history
    WHERE check_name = {check}
    -- What this source said last, which is all that it can withdraw; else what any other did.
    QUALIFY row_number() OVER (
        PARTITION BY run_id ORDER BY source IS NOT DISTINCT FROM {source} DESC, observed_at DESC, passed, outcome_id
    ) = 1
),
once_passed AS (
    SELECT DISTINCT run_id, true AS had_passed FROM outcome_history WHERE check_name = {check} AND passed
)
SELECT selected.*, superseded, shares_id, latest.* EXCLUDE (run_id), coalesce(had_passed, false) AS had_passed
FROM selected
JOIN addressed USING (run_id)
LEFT JOIN latest USING (run_id)
LEFT JOIN once_passed USING (run_id)
WHERE {due}
ORDER BY end_time, run_id
