-- The tables that rules read. `reported` holds the steps that the contract's failed_when finds to have failed.

CREATE OR REPLACE VIEW known_steps AS
SELECT given_steps.* REPLACE (
    CASE WHEN reported.step IS NOT NULL THEN 'error' ELSE status END AS status,
    coalesce(error_type_reported, error_type) AS error_type,
    CASE WHEN reported.step IS NOT NULL THEN result ELSE error_message END AS error_message,
    CASE WHEN reported.step IS NULL THEN result END AS result
)
FROM given_steps LEFT JOIN reported USING (run_id, step);

CREATE OR REPLACE VIEW runs AS
SELECT given_runs.* REPLACE (tool_errors + coalesce(more_errors, 0) AS tool_errors)
FROM given_runs LEFT JOIN (SELECT run_id, count(*) AS more_errors FROM reported GROUP BY run_id) USING (run_id);

CREATE OR REPLACE VIEW steps AS FROM known_steps SEMI JOIN given_runs USING (run_id);

CREATE OR REPLACE TEMP TABLE calls AS
SELECT known_steps.* REPLACE (
    -- A call seen only in messages may yet get its own span, which can tell a different outcome.
    CASE WHEN source = 'messages' AND evidence = 'partial' THEN 'requested' ELSE status END AS status
)
FROM known_steps JOIN (SELECT run_id, evidence FROM given_runs) USING (run_id)
WHERE kind IN ('tool', 'handoff');

CREATE OR REPLACE VIEW run_steps AS SELECT *, run_id AS thread, step AS place, ended_before AS ended_place FROM steps;

CREATE OR REPLACE VIEW run_calls AS SELECT *, run_id AS thread, step AS place, ended_before AS ended_place FROM calls;
