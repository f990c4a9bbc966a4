-- `offences` holds what the rules find if some unseen results were failures, and `offences_so_far` what they found
-- without that. Where the two differ, the rule is unknown. Only `runs` were checked again.
CREATE OR REPLACE TEMP TABLE offences AS
SELECT rule_id, run_id, step, CASE WHEN violated AND confirmed THEN true END AS violated, concat(
    reason, CASE WHEN violated AND confirmed IS NULL THEN ' That depends on a result which failed_when cannot see.' END
) AS reason, crashed
FROM offences_so_far SEMI JOIN runs USING (run_id)
LEFT JOIN (SELECT DISTINCT rule_id, run_id, true AS confirmed FROM offences WHERE violated) USING (rule_id, run_id)
UNION ALL
SELECT rule_id, run_id, step, NULL, 'If a result that failed_when cannot see was a failure: ' || reason, false
FROM offences SEMI JOIN runs USING (run_id) ANTI JOIN offences_so_far USING (rule_id, run_id)
UNION ALL
FROM offences_so_far ANTI JOIN runs USING (run_id);
