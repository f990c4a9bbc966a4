-- What a draft is made from. `chosen` names the runs to learn from.

CREATE TEMP TABLE surveyed AS
WITH verdicts AS (
    SELECT run_id, bool_and(passed) AS verified FROM outcomes GROUP BY run_id
)
SELECT
    runs.* EXCLUDE (final_answer, earlier_answers, user_request, tool_definitions),
    coalesce('conversation ' || conversation_id, 'run ' || run_id) AS thread,
    coalesce(verified AND evidence = 'complete', false) AS verified
FROM runs SEMI JOIN chosen USING (run_id) LEFT JOIN verdicts USING (run_id);

-- The verified runs show what is right. Without any, the complete ones must do.
CREATE TEMP TABLE exemplars AS
FROM surveyed WHERE verified OR (evidence = 'complete' AND NOT (SELECT bool_or(verified) FROM surveyed));

CREATE TEMP TABLE uses AS
SELECT
    run_id, thread, step, name, kind, status, steps.start_time, steps.end_time, trace_id, span_id,
    kind = 'tool' AND status IN ('ok', 'error') AS ran,
    kind = 'approval' OR decision NOTNULL AS is_approval,
    idempotency_key NOTNULL AS has_key,
    run_id IN (SELECT run_id FROM exemplars) AS exemplary,
    CASE WHEN json_type(arguments) = 'OBJECT' THEN json_keys(arguments) END AS argument_names
FROM steps JOIN surveyed USING (run_id)
WHERE kind IN ('tool', 'approval') AND length(name) BETWEEN 1 AND 150;

CREATE TEMP TABLE tools_seen AS
SELECT
    name,
    count(DISTINCT run_id) AS runs,
    count(DISTINCT run_id) FILTER (exemplary AND status <> 'blocked') AS exemplars,
    count(DISTINCT run_id) FILTER (exemplary AND ran) AS ran_in,
    countif(exemplary AND ran) AS calls,
    coalesce(list_sort(list_distinct(flatten(list(DISTINCT argument_names) FILTER (exemplary)))), []) AS arguments,
    coalesce(list_distinct(flatten(list(DISTINCT argument_names))), []) AS all_arguments,
    count(DISTINCT run_id) FILTER (is_approval) AS approvals,
    count(DISTINCT run_id) FILTER (has_key) AS idempotent
FROM uses
GROUP BY name;

-- Each tool's latest call as each tracer saw it in the last few releases. Their spans hold what the tool says of itself.
CREATE TEMP TABLE latest_calls AS
WITH latest AS (
    SELECT run_id, name, trace_id, span_id, uses.start_time
    FROM uses JOIN surveyed USING (run_id)
    WHERE trace_id NOTNULL
    QUALIFY row_number() OVER (
        PARTITION BY name, release, dialect ORDER BY ran DESC, uses.start_time DESC, run_id, step
    ) = 1
)
SELECT name, trace_id, span_id, tool_definitions::VARCHAR AS tool_definitions
FROM latest JOIN runs USING (run_id)
QUALIFY row_number() OVER (PARTITION BY name ORDER BY latest.start_time DESC, run_id) <= 6;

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

-- For those pairs, the arguments whose text had always been an argument of the earlier call, under any name.
CREATE TEMP TABLE shared_values AS
WITH given AS (
    SELECT run_id, step, thread, uses.name, uses.status, uses.start_time, uses.end_time, exemplary,
        item.key AS argument, hash(item.value::VARCHAR) AS value
    FROM uses JOIN steps USING (run_id, step), json_each(arguments) AS item
    WHERE ran AND argument_names NOTNULL AND item.type = 'VARCHAR' AND regexp_full_match(item.key, '\w{1,99}')
),
first_given AS (
    SELECT thread, name, argument, value, min(end_time) AS done FROM given WHERE status = 'ok' GROUP BY ALL
)
SELECT tool, earlier, later.argument, first_given.argument AS earlier_argument
FROM precedences
JOIN tools_seen ON tools_seen.name = tool
JOIN given AS later ON later.name = tool AND exemplary
JOIN first_given
    ON first_given.name = earlier AND first_given.thread = later.thread AND first_given.value = later.value
    AND done <= later.start_time
GROUP BY ALL
HAVING count(*) = any_value(calls);
