-- Needs stored_outcomes, and runs with run_id, keys and start_time.

CREATE OR REPLACE VIEW outcome_history AS
WITH distinct_outcomes AS (
    SELECT * REPLACE (coalesce(observed_at, received_at) AS observed_at), observed_at IS NULL AS untimed
    FROM stored_outcomes
    QUALIFY row_number() OVER (PARTITION BY outcome_id ORDER BY received_at) = 1
),
keyed AS (
    SELECT *, map_keys(key) AS key_names, to_json(map_values(key))::VARCHAR AS key_values
    FROM distinct_outcomes
    WHERE run_id IS NULL
),
candidates AS (
    SELECT
        key_names,
        to_json(list_transform(key_names, lambda name: runs.keys[name]))::VARCHAR AS key_values,
        start_time,
        max(run_id) AS run_id
    FROM runs, (SELECT DISTINCT key_names FROM keyed)
    WHERE list_has_all(map_keys(runs.keys), key_names)
    GROUP BY ALL
),
-- A keyed outcome describes the last run with that key to have started by then. One that gave no time
-- has only its arrival, by another clock than the run's, so it may also describe a run just after.
matched AS (
    SELECT keyed.* EXCLUDE (key_names, key_values) REPLACE (
        coalesce(
            earlier.run_id,
            CASE WHEN untimed AND later.start_time < observed_at + INTERVAL 1 MINUTE THEN later.run_id END
        ) AS run_id
    )
    FROM keyed
    ASOF LEFT JOIN candidates AS earlier
        ON keyed.key_names = earlier.key_names AND keyed.key_values = earlier.key_values
        AND keyed.observed_at >= earlier.start_time
    ASOF LEFT JOIN candidates AS later
        ON keyed.key_names = later.key_names AND keyed.key_values = later.key_values
        AND keyed.observed_at < later.start_time
)
SELECT
    run_id, check_name, passed, observed_at, effect, expected::JSON AS expected, observed::JSON AS observed,
    source, key, for_release, received_at, outcome_id
FROM (FROM distinct_outcomes WHERE run_id IS NOT NULL UNION ALL FROM matched);

CREATE OR REPLACE VIEW outcomes AS
SELECT * EXCLUDE (outcome_id)
FROM outcome_history
QUALIFY row_number() OVER (
    PARTITION BY run_id, CASE WHEN run_id IS NULL THEN key::VARCHAR END, check_name
    ORDER BY observed_at DESC, passed, outcome_id
) = 1;
