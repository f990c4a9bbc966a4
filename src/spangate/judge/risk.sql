-- The scored runs, riskiest first. `outlines` has theirs and those of the runs before them.
WITH firsts AS (
    -- A partial run's path is not its whole path.
    SELECT run_id, true AS novel
    FROM outlines
    WHERE evidence = 'complete'
    QUALIFY row_number() OVER (PARTITION BY path ORDER BY start_time, run_id) = 1
),
opinions AS (
    SELECT
        run_id,
        start_time,
        claimed,
        verified AS state,
        CASE WHEN first_rule IS NOT NULL THEN false WHEN len(undecided) = 0 THEN true END AS rules,
        broken_blocker IS NOT NULL OR boundary_attempted AS overstepped
    FROM scored
),
judged AS (
    SELECT
        run_id,
        list(judge ORDER BY judge) FILTER (passed = (state IS false OR rules IS false)) AS disputed_judges
    FROM verdicts JOIN opinions USING (run_id)
    GROUP BY run_id
),
signals AS (
    SELECT
        opinions.* EXCLUDE (overstepped),
        impact,
        coalesce(overstepped, false) AS overstepped,
        coalesce(novel, false) AS novel,
        coalesce(claimed AND NOT state, false) AS false_claim,
        coalesce(state AND NOT rules, false) AS lucky,
        coalesce(disputed_judges, []) AS disputed_judges,
        run_id IN (FROM contested) AS contested
    FROM opinions
    LEFT JOIN (SELECT run_id, impact FROM outlines) USING (run_id)
    LEFT JOIN firsts USING (run_id)
    LEFT JOIN judged USING (run_id)
)
SELECT
    *,
    false_claim OR lucky OR contested OR len(disputed_judges) > 0 AS disputed,
    disputed::INT + novel::INT + (impact IS NOT NULL OR overstepped)::INT AS risk
FROM signals
ORDER BY risk DESC, disputed DESC, overstepped DESC, novel DESC, start_time DESC, run_id
