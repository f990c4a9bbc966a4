-- All that was said in a run: what the agent heard from the user, learned from a tool, and used.
CREATE OR REPLACE TEMP VIEW texts AS
SELECT run_id, step, 'heard' AS part, user_input AS text FROM steps WHERE user_input IS NOT NULL
UNION ALL SELECT run_id, step, 'used', result FROM steps WHERE kind = 'model' AND result IS NOT NULL
UNION ALL SELECT run_id, steps + 1, 'used', final_answer FROM runs
UNION ALL SELECT run_id, step, 'used', arguments FROM calls
UNION ALL SELECT run_id, step, 'learned', result FROM calls WHERE status = 'ok';
