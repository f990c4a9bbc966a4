-- What risk needs to know of each run's steps: its path through the tools, and its first high-impact call.
WITH acts AS (
    SELECT
        run_id,
        list(hash(kind, name, status) ORDER BY step) AS path,
        arg_min(name, step) FILTER ({mutates}) AS impact
    FROM steps
    WHERE kind <> 'model'
    GROUP BY run_id
)
SELECT run_id, start_time, evidence, hash(agent, path) AS path, impact
FROM runs LEFT JOIN acts USING (run_id)
