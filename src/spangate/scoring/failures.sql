-- `reported` holds the steps that the contract's failed_when finds to have failed.

CREATE OR REPLACE VIEW corrected_steps AS
SELECT given_steps.* REPLACE (
    CASE WHEN reported.step IS NOT NULL THEN 'error' ELSE status END AS status,
    coalesce(error_type_reported, error_type) AS error_type,
    CASE WHEN reported.step IS NOT NULL THEN result ELSE error_message END AS error_message,
    CASE WHEN reported.step IS NULL THEN result END AS result
)
FROM given_steps LEFT JOIN reported USING (run_id, step);

CREATE OR REPLACE VIEW corrected_runs AS
SELECT given_runs.* REPLACE (tool_errors + coalesce(more_errors, 0) AS tool_errors)
FROM given_runs LEFT JOIN (SELECT run_id, count(*) AS more_errors FROM reported GROUP BY run_id) USING (run_id);
