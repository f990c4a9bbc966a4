-- What checking some runs fills in.

CREATE OR REPLACE TEMP TABLE offences (
    rule_id VARCHAR, run_id VARCHAR, step BIGINT, violated BOOLEAN, reason VARCHAR, crashed BOOLEAN
);

CREATE OR REPLACE TEMP TABLE skips (rule_id VARCHAR, run_id VARCHAR);

CREATE OR REPLACE TEMP TABLE after_gaps (run_id VARCHAR);

CREATE OR REPLACE TEMP TABLE whole_conversations (run_id VARCHAR, last_heard BIGINT, has_gap BOOLEAN);
