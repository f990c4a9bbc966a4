-- Which run each outcome belongs to, and which outcome counts. Needs stored_outcomes and stored_runs.
-- Clocks may differ by a minute. A time that is five minutes past its own arrival is not believed.

CREATE OR REPLACE VIEW stored_matched_outcomes AS
WITH distinct_outcomes AS (
    FROM stored_outcomes QUALIFY row_number() OVER (PARTITION BY outcome_id ORDER BY received_at) = 1
),
reported AS MATERIALIZED (
    SELECT
        * REPLACE (coalesce(observed_at, received_at) AS observed_at),
        observed_at IS NULL AS untimed,
        CASE WHEN observed_at <= received_at + INTERVAL 5 MINUTE THEN observed_at ELSE received_at END AS seen_at,
        passed AND coalesce(effect = 'complete', true) AS succeeded,
        coalesce('id ' || run_id, 'key ' || to_json(map_keys(key)) || to_json(map_values(key))) AS address,
        coalesce(for_release, '') AS wanted
    FROM distinct_outcomes
),
executions AS MATERIALIZED (
    SELECT
        run_id, coalesce(given_run_id, run_id) AS given_id, trace_ids, keys, release, releases, restarted_at,
        end_time,
        -- A test harness checks a task once, when it has ended. So an outcome before the last trace shows a retry.
        restarted_at IS NOT NULL AND (evidence = 'partial' OR task_id IS NOT NULL) AS may_be_two,
        last_received_at AS arrived_at, clock_problem IS NOT NULL OR start_time IS NULL AS badly_clocked,
        CASE WHEN year(start_time) >= 2000 THEN least(start_time, last_received_at) ELSE last_received_at END AS began_at,
        -- An outcome without a time has only its arrival. That is compared with the arrival of a run from a file.
        CASE WHEN last_received_at < end_time + INTERVAL 1 MINUTE THEN began_at ELSE last_received_at END AS known_at
    FROM stored_runs
),
-- Most outcomes name an id that one run has, and need no search by time.
sole AS MATERIALIZED (
    FROM executions SEMI JOIN (SELECT given_id FROM executions GROUP BY ALL HAVING count(*) = 1) USING (given_id)
),
searching AS MATERIALIZED (
    SELECT *, min(seen_at) OVER same AS first_seen_at, min(seen_at) FILTER (untimed) OVER same AS first_untimed_at
    FROM reported ANTI JOIN sole ON reported.run_id = sole.given_id
    WINDOW same AS (PARTITION BY address, check_name)
),
addresses AS (
    SELECT 'id ' || given_id AS address, false AS exact, *
    FROM executions SEMI JOIN searching ON searching.run_id = executions.given_id
    UNION ALL
    -- The names that trajectory/executions.py gives.
    SELECT
        unnest(list_distinct(list_append(
            list_transform(trace_ids, lambda trace: 'id ' || given_id || '~' || right(trace, 8)),
            CASE WHEN run_id <> given_id THEN 'id ' || run_id END
        ))),
        true, *
    FROM executions
    WHERE given_id IN (SELECT regexp_extract(run_id, '(?s)^(.*)~', 1) FROM searching WHERE contains(run_id, '~'))
    UNION ALL
    SELECT 'key ' || to_json(names) || to_json(list_transform(names, lambda name: keys[name])), false, executions.*
    FROM executions, (SELECT DISTINCT map_keys(key) AS names FROM searching WHERE run_id IS NULL)
    WHERE list_has_all(map_keys(keys), names)
),
-- Each run that an outcome could mean, with the time from which it is the one meant.
candidates AS (
    SELECT
        address, wanted, untimed, run_id, release, exact, badly_clocked, began_at, known_at, restarted_at, may_be_two,
        lag(run_id) OVER by_start IS NOT NULL AS has_earlier,
        lead(began_at) OVER by_start AS next_began_at,
        -- The run before it is another release's, and was still running or not yet loaded when this one began.
        lag(release) OVER by_start <> release
            AND began_at < lag(if(untimed, arrived_at, end_time)) OVER by_start AS beside_other_release,
        CASE
            WHEN NOT has_earlier THEN '-infinity'::TIMESTAMPTZ
            WHEN untimed THEN min(known_at) OVER (by_start ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
            ELSE began_at
        END AS since
    FROM addresses JOIN (SELECT DISTINCT address, wanted, untimed FROM searching) USING (address)
    WHERE wanted IN ('', coalesce(release, wanted)) OR list_contains(map_values(releases), wanted)
    WINDOW by_start AS (PARTITION BY address, wanted, untimed ORDER BY began_at, run_id)
),
periods AS (
    FROM candidates
    QUALIFY row_number() OVER (PARTITION BY address, wanted, untimed, since ORDER BY began_at DESC, run_id DESC) = 1
),
placed AS (
    SELECT
        heard.* EXCLUDE (first_seen_at, first_untimed_at),
        periods.run_id AS nearest_run, periods.release AS nearest_release,
        began_at, known_at, badly_clocked, restarted_at, may_be_two, exact,
        -- Were the runs before it still waiting for this check?
        has_earlier AND if(heard.untimed, first_seen_at >= known_at, heard.run_id IS NOT NULL AND first_seen_at >= began_at)
            AS contested,
        seen_at > next_began_at - INTERVAL 1 MINUTE AS may_be_the_next_runs,
        heard.run_id IS NOT NULL AND (
            contested AND beside_other_release
            -- Outcomes come before their spans here, so one that came between two runs could be either's.
            OR heard.untimed AND NOT has_earlier AND known_at BETWEEN first_untimed_at AND seen_at AND may_be_the_next_runs
        ) AS ambiguous
    FROM searching AS heard
    ASOF LEFT JOIN periods
        ON heard.address = periods.address AND heard.wanted = periods.wanted AND heard.untimed = periods.untimed
        AND heard.seen_at >= periods.since
    UNION ALL BY NAME
    SELECT
        reported.*,
        CASE
            WHEN wanted IN ('', coalesce(release, wanted)) OR list_contains(map_values(releases), wanted) THEN sole.run_id
        END AS nearest_run,
        CASE WHEN nearest_run IS NOT NULL THEN release END AS nearest_release,
        began_at, known_at, badly_clocked, restarted_at, may_be_two
    FROM reported JOIN sole ON reported.run_id = sole.given_id
),
timed AS (
    SELECT
        * EXCLUDE (began_at, known_at, badly_clocked, restarted_at),
        -- A run may hold a retry that could not be told from it. Outcomes from before may be the first attempt's.
        if(untimed AND may_be_two, greatest(restarted_at, known_at), restarted_at) AS restarted_at,
        -- A key names a thing and not a run, so its state just before the run is no word about the run.
        seen_at < began_at - to_minutes((untimed OR run_id IS NOT NULL OR badly_clocked)::INT)
            AND (succeeded OR NOT badly_clocked) AS too_early
    FROM placed
)
SELECT
    * REPLACE (
        CASE
            WHEN too_early OR ambiguous THEN NULL
            WHEN nearest_run IS NOT NULL THEN nearest_run
            -- Its spans may yet come. If another release's run has the id, a join must not find that run.
            WHEN run_id NOT IN (SELECT run_id FROM executions) THEN run_id
        END AS run_id
    ),
    run_id AS given_run_id
FROM timed;

-- One outcome for each run and check: the last word of each source, and of those a failure if there is one.
CREATE OR REPLACE VIEW stored_counted_outcomes AS
WITH attempts AS MATERIALIZED (
    SELECT
        *,
        coalesce('run ' || run_id, address) AS subject,
        CASE WHEN run_id IS NULL OR nearest_run IS NULL THEN wanted END AS lost_release,
        -- A later outcome replaces an earlier one only if both are surely about the same attempt.
        CASE
            WHEN exact THEN 'this'
            WHEN seen_at < restarted_at THEN 'earlier'
            WHEN succeeded AND (contested OR may_be_the_next_runs OR untimed AND restarted_at IS NOT NULL) THEN 'unsure'
            ELSE 'this'
        END AS attempt
    FROM stored_matched_outcomes
),
several AS MATERIALIZED (
    SELECT subject, check_name FROM attempts GROUP BY ALL HAVING count(*) > 1
),
last_words AS (
    FROM attempts SEMI JOIN several USING (subject, check_name)
    QUALIFY row_number() OVER (
        PARTITION BY subject, lost_release, check_name, source, attempt
        ORDER BY seen_at DESC, observed_at DESC, succeeded, outcome_id
    ) = 1
    -- An outcome that names the execution exactly replaces all that its source said before.
    AND coalesce(seen_at >= max(seen_at) FILTER (exact) OVER (PARTITION BY subject, check_name, source), true)
),
chosen AS (
    FROM attempts ANTI JOIN several USING (subject, check_name)
    UNION ALL
    FROM last_words
    -- Two attempts that could not be kept apart are not verified by passing twice.
    QUALIFY row_number() OVER (
        PARTITION BY subject, lost_release, check_name
        ORDER BY succeeded, (attempt = 'earlier') <> (succeeded AND may_be_two IS true), seen_at DESC, outcome_id
    ) = 1
)
SELECT * REPLACE (succeeded AS passed) FROM chosen WHERE NOT (succeeded AND attempt = 'earlier' AND run_id IS NOT NULL);
