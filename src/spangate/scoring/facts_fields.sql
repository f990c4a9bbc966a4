-- For each field that the contract names, what the run's recorded calls show of it. A field that is there as null, or
-- that the tool's own definition declares, is named rightly and counts as seen.
WITH looked AS (
    SELECT
        run_id, number, name,
        CASE WHEN has_values THEN left(needle(json), 100) END AS value,
        CASE WHEN json IS NULL OR length(text) < 2000 THEN
            list_sort(list_distinct(regexp_extract_all(left(text, 20000), '"([^"\\]+)"\s*:', 1)))[:40]
        END AS keys,
        CASE WHEN json IS NOT NULL THEN true ELSE
            coalesce(try(json_exists(text, '/' || replace(path, '.', '/'))), false)
            OR regexp_matches(text, '"' || regexp_escape(split_part(path, '.', 1)) || '"\s*:\s*(\[\s*\]|null)')
            OR coalesce(declares(tool_definitions, name, path), false)
        END AS seen
    FROM ({reads}) JOIN (SELECT run_id, tool_definitions FROM runs) USING (run_id)
)
SELECT run_id, coalesce(fields, []) AS fields
FROM runs LEFT JOIN (
    SELECT run_id, list(DISTINCT struct_pack(number, tool := name, seen, value, keys := array_to_string(keys, '"'))) AS fields
    FROM looked
    GROUP BY run_id
) USING (run_id)
