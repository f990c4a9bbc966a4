SELECT run_id, list(DISTINCT name) AS tools FROM calls WHERE name IS NOT NULL GROUP BY run_id
