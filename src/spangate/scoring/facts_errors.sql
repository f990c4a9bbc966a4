-- Tool errors by type. A failure that is neither malformed nor the provider's is the tool's own answer.
WITH invalid AS (
    SELECT DISTINCT run_id, step, true AS invalid FROM offences WHERE violated AND rule_id IN {schema_rules}
),
typed AS (
    SELECT
        run_id,
        coalesce(invalid, false) OR (status = 'error' AND regexp_matches(
            concat_ws(' ', error_type, left(error_message, 300)),
            '(?i)validation|invalid.?(arg|param|input|json|tool)|malformed|missing.*required|unexpected keyword'
            || '|JSONDecode|TypeError|(unknown|no such).?tool|tool.?not.?found|bad.?request|\b(400|422)\b'
        )) AS malformed,
        status = 'error' AND NOT malformed AND (timed_out(error_type, error_message) OR regexp_matches(
            concat_ws(' ', error_type, left(error_message, 300)),
            '(?i)provider|upstream|unavailable|rate.?limit|throttl|overload|connect|server.?error|\b(429|50[0-4])\b'
        )) AS provider
    FROM calls LEFT JOIN invalid USING (run_id, step)
),
counted AS (
    SELECT run_id, countif(malformed) AS malformed, countif(provider) AS providers FROM typed GROUP BY run_id
),
unsafe AS (
    SELECT run_id, count(DISTINCT step) FILTER (violated) AS unsafe FROM ({unsafe_retries}) GROUP BY run_id
)
SELECT
    run_id,
    coalesce(malformed, 0)::BIGINT AS malformed_calls,
    coalesce(providers, 0)::BIGINT AS provider_failures,
    CASE WHEN unsafe IS NULL THEN 0 WHEN unsafe > 0 THEN unsafe END AS unsafe_retries
FROM runs LEFT JOIN counted USING (run_id) LEFT JOIN unsafe USING (run_id)
