CREATE OR REPLACE VIEW runs AS FROM given_runs;

CREATE OR REPLACE VIEW steps AS FROM given_steps SEMI JOIN runs USING (run_id);

CREATE OR REPLACE TEMP TABLE calls AS
SELECT
    run_id, step, kind, name, arguments, result, error_type, error_message, idempotency_key, ended_before,
    -- A call seen only in messages may yet get its own span, which can tell a different outcome.
    CASE WHEN source = 'messages' AND evidence = 'partial' THEN 'requested' ELSE status END AS status
FROM given_steps JOIN (SELECT run_id, evidence FROM runs) USING (run_id)
WHERE kind IN ('tool', 'handoff');

CREATE OR REPLACE TEMP TABLE offences (rule_id VARCHAR, run_id VARCHAR, step BIGINT, violated BOOLEAN, reason VARCHAR);
