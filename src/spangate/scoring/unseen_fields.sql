-- `marks` has the runs in which a rule read a field that is not there. A violation stands, unless it may only be that
-- two calls could not be matched by that field.
WITH marked AS (
    SELECT run_id, rule_id, any_value(severity) AS severity, any_value(category) AS category, min(reason) AS reason,
        bool_or(unmatched) AS unmatched
    FROM marks JOIN runs USING (run_id)
    WHERE rule_id NOT IN skipped
    GROUP BY run_id, rule_id
),
standing AS (
    FROM findings ANTI JOIN (FROM marked WHERE unmatched) AS marked
        ON (findings.run_id, findings.rule_id) = (marked.run_id, marked.rule_id) AND verdict = 'violated'
)
FROM standing
UNION ALL BY NAME
SELECT * EXCLUDE (unmatched), 'unknown' AS verdict, false AS crashed, true AS revocable
FROM marked ANTI JOIN standing USING (run_id, rule_id)
ORDER BY run_id, rule_id
