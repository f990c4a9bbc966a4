-- `failed` holds the steps that count as failed by the contract's failed_when.
CREATE OR REPLACE TEMP VIEW corrected_steps AS
SELECT given_steps.* REPLACE (
    CASE WHEN failed.step IS NOT NULL THEN 'error' ELSE status END AS status,
    coalesce(error_type_reported, error_type) AS error_type,
    CASE WHEN failed.step IS NOT NULL THEN result ELSE error_message END AS error_message,
    CASE WHEN failed.step IS NULL THEN result END AS result
)
FROM given_steps LEFT JOIN failed USING (run_id, step);

-- A run is not known to be free of errors while one of its results may be an unseen failure.
CREATE OR REPLACE TEMP VIEW corrected_runs AS
SELECT given_runs.* REPLACE (nullif(tool_errors + coalesce(more_errors, 0), CASE WHEN unsure THEN 0 END) AS tool_errors)
FROM given_runs
LEFT JOIN (SELECT run_id, count(*) AS more_errors FROM failed GROUP BY run_id) USING (run_id)
LEFT JOIN (SELECT DISTINCT run_id, true AS unsure FROM reported WHERE NOT certain) USING (run_id);
