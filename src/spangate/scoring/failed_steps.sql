-- The steps as rules see them. `failed` holds those that count as failed by the contract's failed_when.
SELECT given_steps.* REPLACE (
    CASE WHEN failed.step IS NOT NULL THEN 'error' ELSE status END AS status,
    coalesce(error_type_reported, error_type) AS error_type,
    CASE WHEN failed.step IS NOT NULL THEN result ELSE error_message END AS error_message,
    CASE WHEN failed.step IS NULL THEN result END AS result
)
FROM given_steps LEFT JOIN failed USING (run_id, step)
