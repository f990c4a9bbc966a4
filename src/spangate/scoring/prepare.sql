-- The tables that rules read, as views: DuckDB scans Arrow about as fast as a copy of its own.

CREATE VIEW calls AS FROM attempts WHERE kind IN ('tool', 'handoff');

CREATE VIEW run_steps AS SELECT *, run_id AS thread, step AS place, ended_before AS ended_place FROM steps;

CREATE VIEW run_calls AS SELECT *, run_id AS thread, step AS place, ended_before AS ended_place FROM calls;
CREATE VIEW evaluations AS SELECT run_id, unnest(evaluation_results, recursive := true) FROM runs;
