-- What users query. The stored_ views are the files as they are, repeats and old scorings included.

CREATE OR REPLACE VIEW spans AS
FROM stored_spans
QUALIFY row_number() OVER (PARTITION BY trace_id, span_id ORDER BY received_at) = 1;

CREATE OR REPLACE VIEW logs AS
SELECT * EXCLUDE (position)
FROM stored_logs
QUALIFY row_number() OVER (
    PARTITION BY trace_id, span_id, time_unix_nano, event_name, body, attributes::VARCHAR, resource::VARCHAR
    ORDER BY received_at
) = 1;

CREATE OR REPLACE VIEW runs AS
SELECT
    * EXCLUDE (
        has_top_span, release_on_span, origin, releases, declared_steps, links, revision, remembered, restarted_at,
        evaluation_results, unread_shapes
    )
    REPLACE (tool_definitions::JSON AS tool_definitions, coalesce(given_run_id, run_id) AS given_run_id)
FROM stored_runs;

CREATE OR REPLACE VIEW evaluations AS
SELECT run_id, unnest(evaluation_results, recursive := true)
FROM stored_runs;

CREATE OR REPLACE VIEW steps AS
SELECT * REPLACE (arguments::JSON AS arguments)
FROM stored_steps;

-- outcomes.sql defines what these two read.
CREATE OR REPLACE VIEW outcome_history AS
SELECT
    run_id, check_name, passed, observed_at, effect, expected::JSON AS expected, observed::JSON AS observed,
    source, key, for_release, received_at, outcome_id, given_run_id
FROM stored_matched_outcomes;

CREATE OR REPLACE VIEW outcomes AS
SELECT
    run_id, check_name, passed, observed_at, effect, expected::JSON AS expected, observed::JSON AS observed,
    source, key, for_release, received_at, given_run_id
FROM stored_counted_outcomes;

-- A trace is scored under its own id until its eval.run.id arrives; such a run is gone afterwards.
CREATE OR REPLACE VIEW stored_latest_scores AS
FROM stored_scores SEMI JOIN stored_runs USING (run_id)
QUALIFY row_number() OVER (PARTITION BY contract, run_id ORDER BY scored_at DESC) = 1;

-- The latest scoring's rule results, joined with the outcomes as they are now, the way scoring/scored.py does it.
-- A scoring of an earlier spangate does not say which checks it required, and is shown as it was made.
CREATE OR REPLACE VIEW scores AS
WITH checks AS (
    SELECT run_id, list(check_name) FILTER (passed) AS passes, list(check_name) FILTER (NOT passed) AS failures
    FROM stored_counted_outcomes
    GROUP BY run_id
),
joined AS (
    SELECT
        score.*,
        -- A failed check, or spans that came later, can make a run eligible.
        eligible IS NOT false OR failures NOTNULL OR run.last_received_at > score.last_received_at AS eligible_now,
        CASE
            WHEN required_checks IS NULL THEN verified
            WHEN NOT eligible_now THEN NULL
            WHEN list_has_any(failures, required_checks) THEN false
            WHEN len(required_checks) > 0 AND list_has_all(passes, required_checks) THEN true
        END AS verified_now,
        CASE
            WHEN required_checks IS NULL THEN passed
            -- Spans that came later may break a rule.
            WHEN rules_held AND run.last_received_at > score.last_received_at THEN NULL
            ELSE rules_held
        END AS held
    FROM stored_latest_scores AS score JOIN stored_runs AS run USING (run_id) LEFT JOIN checks USING (run_id)
)
SELECT
    contract, contract_hash, contract_version, evaluator_version, scored_at, run_id, verified_now AS verified, claimed,
    claimed AND NOT verified_now AS false_success, verified_now AND held AS passed, eligible_now AS eligible
FROM joined;

CREATE OR REPLACE VIEW findings AS
FROM stored_findings SEMI JOIN stored_latest_scores USING (contract, contract_hash, run_id, scored_at);

CREATE OR REPLACE VIEW canary_events AS
SELECT * REPLACE (detail::JSON AS detail)
FROM stored_canary_events;

CREATE OR REPLACE VIEW decisions AS
SELECT * REPLACE (inputs::JSON AS inputs, report::JSON AS report)
FROM stored_decisions;

CREATE OR REPLACE VIEW verdicts AS
FROM stored_verdicts
QUALIFY row_number() OVER (PARTITION BY judge, run_id ORDER BY judged_at DESC) = 1;

-- A label without `passed` withdraws its reviewer's earlier one.
CREATE OR REPLACE VIEW labels AS
FROM stored_labels
QUALIFY row_number() OVER (PARTITION BY judge, run_id, reviewer ORDER BY labelled_at DESC) = 1 AND passed IS NOT NULL;
