-- A required check whose run has no spans, or spans without the top one that would name their release.
SELECT coalesce(run_id, key) AS name, any_value(for_release) AS release, max(observed_at) AS seen_at
FROM outcomes ANTI JOIN runs USING (run_id)
WHERE check_name IN $required::VARCHAR[]
GROUP BY 1
UNION ALL
SELECT run_id, NULL, start_time
FROM runs
WHERE release IS NULL AND NOT has_top_span
ORDER BY 1
