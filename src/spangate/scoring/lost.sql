-- Required checks whose run has no spans; and runs without the top span that would say whose they are.
SELECT
    coalesce(run_id, key) AS name, any_value(for_release) AS release, NULL::VARCHAR AS origin,
    max(observed_at) AS seen_at
FROM outcomes ANTI JOIN runs USING (run_id)
WHERE check_name IN $required::VARCHAR[]
GROUP BY 1
UNION ALL
SELECT run_id, NULL, origin, start_time
FROM runs
WHERE NOT has_top_span
    AND coalesce(start_time >= $since::TIMESTAMPTZ, true) AND coalesce(start_time < $until::TIMESTAMPTZ, true)
ORDER BY 1
