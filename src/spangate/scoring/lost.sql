-- `outcomes` has only required checks. Gives those whose run has no spans; and runs without the top span that would say whose they are.
WITH strays AS (
    SELECT
        *,
        -- A failure that came too early for its run may be that run's by a wrong clock, until its source says more.
        NOT passed AND NOT EXISTS (
            FROM outcomes AS own
            WHERE own.run_id = stray.nearest_run AND own.check_name = stray.check_name
                AND own.source IS NOT DISTINCT FROM stray.source
        ) AS stands
    FROM outcomes AS stray ANTI JOIN runs USING (run_id)
    -- A pass that came too early leaves its run unknown, and shows no other to be missing.
    WHERE NOT (passed AND nearest_run IS NOT NULL AND given_run_id IS NOT NULL)
)
SELECT
    coalesce(run_id, given_run_id || ' (another execution)', key) AS name,
    coalesce(for_release, CASE WHEN stands THEN nearest_release END) AS release,
    NULL::VARCHAR AS origin,
    max(observed_at) AS seen_at
FROM strays
GROUP BY 1, 2
UNION ALL
SELECT run_id, NULL, origin, start_time
FROM rootless
WHERE coalesce(start_time >= $since::TIMESTAMPTZ, true) AND coalesce(start_time < $until::TIMESTAMPTZ, true)
ORDER BY 1, 2
