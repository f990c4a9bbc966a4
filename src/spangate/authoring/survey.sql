-- What a draft is made from. `chosen` names the runs to learn from.

CREATE TEMP TABLE surveyed AS
WITH verdicts AS (
    SELECT run_id, bool_and(passed) AS verified FROM outcomes GROUP BY run_id
)
SELECT
    runs.* EXCLUDE (final_answer, earlier_answers, tool_definitions),
    coalesce('conversation ' || conversation_id, 'run ' || run_id) AS thread,
    coalesce(verified AND evidence = 'complete', false) AS verified
FROM runs SEMI JOIN chosen USING (run_id) LEFT JOIN verdicts USING (run_id);

-- The verified runs show what is right. Without any, the complete ones must do.
CREATE TEMP TABLE exemplars AS
FROM surveyed WHERE verified OR (evidence = 'complete' AND NOT (SELECT bool_or(verified) FROM surveyed));

CREATE TEMP TABLE uses AS
SELECT
    run_id, thread, name, kind, status, steps.start_time, steps.end_time,
    run_id IN (SELECT run_id FROM exemplars) AS exemplary,
    CASE WHEN json_type(arguments) = 'OBJECT' THEN json_keys(arguments) END AS argument_names
FROM steps JOIN surveyed USING (run_id)
WHERE kind IN ('tool', 'approval') AND length(name) BETWEEN 1 AND 150;

CREATE TEMP TABLE tools_seen AS
SELECT
    name,
    count(DISTINCT run_id) AS runs,
    count(DISTINCT run_id) FILTER (exemplary AND status <> 'blocked') AS exemplars,
    coalesce(list_sort(list_distinct(flatten(list(DISTINCT argument_names) FILTER (exemplary)))), []) AS arguments
FROM uses
GROUP BY name;

-- The pairs where `earlier` had succeeded before `tool` was first called, wherever an exemplar calls `tool`.
CREATE TEMP TABLE precedences AS
WITH firsts AS (
    SELECT thread, name, min(start_time) FILTER (exemplary) AS called, min(end_time) FILTER (status = 'ok') AS done
    FROM uses WHERE kind = 'tool' GROUP BY ALL
),
later AS (
    SELECT *, count(*) OVER (PARTITION BY name) AS threads FROM firsts WHERE called IS NOT NULL
)
SELECT later.name AS tool, firsts.name AS earlier
FROM later JOIN firsts ON firsts.thread = later.thread AND firsts.done <= later.called AND firsts.name <> later.name
GROUP BY ALL
HAVING count(*) = any_value(threads);
