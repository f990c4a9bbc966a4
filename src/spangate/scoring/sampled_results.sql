-- Verdicts that rest on content that is gone. `rule_digests` has each rule's key in `remembered`.

CREATE OR REPLACE TEMP TABLE recalled AS
WITH looking_back AS (
    SELECT
        run.run_id,
        bool_or(other.sampled_at IS NOT NULL) AS after_gone,
        bool_or(other.sampled_at IS NULL AND other.last_received_at > run.sampled_at) AS after_new
    FROM given_runs AS run JOIN related_runs AS other USING (conversation_id)
    WHERE other.run_id <> run.run_id AND coalesce(other.start_time <= run.end_time, true)
    GROUP BY ALL
)
SELECT
    run_id, rule_id, has_when, rests_on_absence, remembered IS NOT NULL AS is_outline,
    -- 1: it kept the rule. 0: the rule did not apply. An earlier run that came later could change either.
    CASE WHEN (looks_back AND after_new) IS NOT true THEN remembered[digest] END AS answer
FROM given_runs LEFT JOIN looking_back USING (run_id), rules JOIN rule_digests USING (rule_id)
WHERE remembered IS NOT NULL OR (looks_back AND after_gone);

CREATE OR REPLACE TEMP TABLE recalled_offences AS
SELECT offences.*
FROM offences LEFT JOIN recalled USING (run_id, rule_id)
WHERE (is_outline OR (recalled.run_id NOTNULL AND NOT crashed AND (rests_on_absence OR violated IS NULL))) IS NOT true
UNION ALL
SELECT rule_id, run_id, NULL, NULL, CASE
    WHEN is_outline THEN 'The run''s content was sampled away before this rule could be checked.'
    ELSE 'An earlier run of its conversation was sampled away or removed.'
END, false
FROM recalled
WHERE answer IS NULL;

-- A `when` may read what failed_when changes. Task families read nothing that is gone.
CREATE OR REPLACE TEMP TABLE recalled_skips AS
FROM skips ANTI JOIN (FROM recalled WHERE is_outline AND (has_when OR answer IS NOT NULL)) USING (run_id, rule_id)
UNION ALL
SELECT rule_id, run_id FROM recalled WHERE answer = 0;
