-- Outcomes by release
SELECT agent, release, contract, count(*) AS runs,
    count(*) FILTER (verified) AS verified,
    count(*) FILTER (false_success) AS false_successes,
    count(*) FILTER (verified IS NULL AND eligible IS NOT false) AS unknown
FROM runs LEFT JOIN scores USING (run_id)
GROUP BY ALL
ORDER BY agent, release, contract;

-- The most broken rules
SELECT agent, release, rule_id, severity, count(*) AS runs, min(run_id) AS run_id
FROM findings JOIN runs USING (run_id)
WHERE verdict = 'violated'
GROUP BY ALL
ORDER BY runs DESC;

-- False successes, with what was found
SELECT run_id, final_answer, check_name, effect, observed
FROM scores JOIN runs USING (run_id) JOIN outcomes USING (run_id)
WHERE false_success AND NOT outcomes.passed
ORDER BY start_time DESC
LIMIT 100;

-- Tools that fail
SELECT name, error_type, count(*) AS calls, min(run_id) AS run_id
FROM steps
WHERE kind = 'tool' AND status = 'error'
GROUP BY ALL
ORDER BY calls DESC;

-- The slowest runs
SELECT run_id, agent, release, duration_s, steps, input_tokens + output_tokens AS tokens
FROM runs
ORDER BY duration_s DESC NULLS LAST
LIMIT 20;

-- Why evidence is partial
SELECT agent, release, evidence_gap, count(*) AS runs, min(run_id) AS run_id
FROM runs
WHERE evidence = 'partial'
GROUP BY ALL
ORDER BY runs DESC;
