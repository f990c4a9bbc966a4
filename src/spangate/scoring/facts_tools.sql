-- The tools that a run called, and those whose last call failed.
SELECT run_id, list(name ORDER BY name) AS tools, list(name) FILTER (status = 'error') AS failed_tools
FROM (
    SELECT run_id, name, arg_max(status, step) FILTER (status IN ('ok', 'error')) AS status
    FROM calls
    WHERE name IS NOT NULL
    GROUP BY run_id, name
)
GROUP BY run_id
