-- Text that is equal exactly when two JSON values are: keys sorted, and 1.0 written as 1.
-- Integers of any size pass through as digits. The pattern matches strings first, to leave them alone.
-- It is slow, so it is spared text in which no number can come out whole.
CREATE OR REPLACE MACRO canonical(value) AS CASE
    WHEN regexp_matches(value::VARCHAR, '\d(\.0+\b|[eE]|\.\d{8}|\d{7}\.)') THEN regexp_replace(
        json_normalize(value::VARCHAR), '("(?:[^"\\]|\\.)*")|-(0)\.0\b|(\d)\.0\b', '\1\2\3', 'g'
    )
    ELSE json_normalize(value::VARCHAR)
END;

CREATE OR REPLACE MACRO as_json(text) AS
    CASE WHEN json_valid(text) THEN text WHEN text IS NOT NULL THEN to_json(text::VARCHAR)::VARCHAR END;

CREATE OR REPLACE MACRO field(text, path) AS try(json_extract_string(text, path));

CREATE OR REPLACE MACRO without_key(arguments) AS CASE
    WHEN contains(arguments, 'dempotency') AND json_type(arguments) = 'OBJECT' THEN json_merge_patch(
        arguments, '{"idempotency_key": null, "idempotencyKey": null, "Idempotency-Key": null}'
    )::VARCHAR
    ELSE arguments
END;

CREATE OR REPLACE MACRO number_at(document, paths) AS list_filter(
    list_transform(try(json_extract_string(document, paths)), lambda found: try_cast(found AS DOUBLE)),
    lambda number: number IS NOT NULL
)[1];
