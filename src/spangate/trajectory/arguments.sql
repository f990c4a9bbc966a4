-- Arguments as JSON. A repeat under a new idempotency key is still the same call, so `same` leaves it out.
WITH parsed AS (
    -- Trimming is slow, and most have nothing to trim.
    SELECT as_json(
        CASE WHEN starts_with(arguments, '{') AND ends_with(arguments, '}') THEN arguments ELSE nullif(trim(arguments), '') END
    ) AS arguments
    FROM input
),
keyed AS (
    SELECT arguments, CASE WHEN contains(arguments, 'dempotency') THEN coalesce(
        field(arguments, '$.idempotency_key'), field(arguments, '$.idempotencyKey'),
        field(arguments, '$."Idempotency-Key"')
    ) END AS key_in_arguments
    FROM parsed
)
SELECT arguments, nullif(key_in_arguments, '') AS key_in_arguments, canonical(without_key(arguments)) AS same
FROM keyed
