CREATE OR REPLACE MACRO clip(text) AS
    CASE WHEN length(text::VARCHAR) > 80 THEN left(text::VARCHAR, 79) || '…' ELSE text::VARCHAR END;

-- A key as people read it: ["A-1",5] becomes "A-1",5.
CREATE OR REPLACE MACRO shown(key) AS clip(regexp_replace(key, '^\[(.*)\]$', '\1'));

-- The JSON list of some minified values, in canonical form. The lambda has `items` worked out only once,
-- and strings without escapes are canonical as they are.
CREATE OR REPLACE MACRO canonical_list(items) AS list_transform([items], lambda listed: CASE
    WHEN regexp_full_match(listed, '"[^"\\]*"(,"[^"\\]*")*') THEN '[' || listed || ']'
    ELSE canonical('[' || listed || ']')
END)[1];

-- Stored arguments are valid JSON, so there is no need to parse them.
CREATE OR REPLACE MACRO is_object(json) AS
    CASE WHEN starts_with(json, '{') THEN true ELSE starts_with(ltrim(json, E' \t\r\n'), '{') END;

-- Calls that share an idempotency key are one effect.
CREATE OR REPLACE MACRO effect_of(idempotency_key, step) AS coalesce('key ' || idempotency_key, step::VARCHAR);

-- Two keys match if they are equal or either is NULL. As a join condition that compares every pair of rows, so
-- one side is filed in the buckets of its key instead, and the other looks in the buckets that match its own.
CREATE OR REPLACE MACRO buckets_of(key) AS ['any', coalesce('is ' || key, 'none')];
CREATE OR REPLACE MACRO buckets_matching(key) AS CASE WHEN key IS NULL THEN ['any'] ELSE ['is ' || key, 'none'] END;

-- A failure after which the caller cannot know whether the call took effect.
CREATE OR REPLACE MACRO timed_out(error_type, error_message) AS regexp_matches(
    concat_ws(' ', error_type, left(error_message, 300)),
    '(?i)time[ _-]?out|timed[ _-]?out|deadline|\b504\b|connection[ _-]?(reset|aborted|closed|lost)|ECONNRESET'
);

-- A call that is seen only in messages ran at some time between its start and its end. Both are in microseconds.
CREATE OR REPLACE MACRO latest_start(source, start_time, end_time) AS
    epoch_us(CASE WHEN source = 'messages' THEN coalesce(end_time, start_time) ELSE start_time END);
CREATE OR REPLACE MACRO earliest_end(source, start_time, end_time) AS
    epoch_us(CASE WHEN source = 'messages' THEN start_time ELSE end_time END);

-- The scalars in minified JSON, each as JSON.
CREATE OR REPLACE MACRO leaves(json) AS CASE
    WHEN json[1] IN ('[', '{') THEN list_filter(
        regexp_extract_all(json, '"(?:[^"\\]|\\.)*":?|[^\[\]{},"]+'), lambda token: token[-1] <> ':'
    )
    ELSE [json]
END;

-- A JSON scalar as it would stand in text.
CREATE OR REPLACE MACRO needle(leaf) AS
    CASE WHEN leaf[1] = '"' THEN json_extract_string(leaf, '$') ELSE canonical(leaf) END;

-- A result with its JSON escapes undone, so that a value after \n, or with \u00e9 in it, is found.
CREATE OR REPLACE MACRO readable(result) AS CASE
    WHEN contains(result, '\') AND json_valid(result) THEN array_to_string(list_transform(
        regexp_extract_all(result, '"(?:[^"\\]|\\.)*"|[^"]+'),
        lambda piece: CASE WHEN piece[1] = '"' THEN coalesce(field(piece, '$'), piece) ELSE piece END
    ), ' ')
    ELSE result
END;

CREATE OR REPLACE MACRO cited(other, run_id) AS
    concat('step ', other.step, CASE WHEN other.run_id <> run_id THEN ' of run ' || clip(other.run_id) END);

CREATE OR REPLACE MACRO is_redacted(text) AS contains(text, '[redacted:');

-- OR and AND over a list, with NULL as unknown. The lambda keeps a long argument from being planned three times.
CREATE OR REPLACE MACRO any_true(tests) AS list_transform([tests], lambda found:
    CASE WHEN list_contains(found, true) THEN true WHEN list_count(found) = len(found) THEN false END
)[1];

CREATE OR REPLACE MACRO all_true(tests) AS NOT any_true(list_transform(tests, lambda test: NOT test));

-- Whether two JSON values are the same, taking 7 and "7" as such. A pseudonym compares only with another.
CREATE OR REPLACE MACRO same_value(a, b) AS CASE WHEN is_redacted(a) = is_redacted(b) THEN needle(a) = needle(b) END;

-- The sign of a - b, for two numbers or two ISO times.
CREATE OR REPLACE MACRO ordering(a, b) AS coalesce(
    sign(try(needle(a)::DECIMAL(38, 10) - needle(b)::DECIMAL(38, 10))),
    sign(try(epoch_us(needle(a)::TIMESTAMPTZ) - epoch_us(needle(b)::TIMESTAMPTZ)))
);

-- Whether text matches a pattern. What a pseudonym hides may match; its own letters count only if asked for.
CREATE OR REPLACE MACRO says(text, pattern) AS CASE
    WHEN contains(pattern, 'redacted') OR NOT is_redacted(text) THEN regexp_matches(text, pattern)
    ELSE nullif(regexp_matches(regexp_replace(text, '\[redacted:[0-9a-f]{16}\]', '…', 'g'), pattern), false)
END;

CREATE OR REPLACE MACRO tokens(text) AS list_distinct(regexp_extract_all(text, '[\w+/=-]+(?:[.@][\w+/=-]+)*'));

-- Whether prose states a JSON scalar. A number may have thousands separators. A value that is secret by its key's name
-- is redacted only under that key, so pseudonyms are compared too. Where they differ, the prose may still hold it.
CREATE OR REPLACE MACRO states(text, leaf) AS CASE
    WHEN text IS NULL OR leaf IS NULL THEN NULL
    WHEN has_token(
        CASE WHEN leaf[1] = '"' THEN text ELSE regexp_replace(text, ',(\d{3})\b', '\1', 'g') END, needle(leaf), leaf
    ) THEN true
    WHEN is_redacted(leaf) THEN nullif(list_contains(list_transform(
        list_concat(tokens(text), regexp_extract_all(text, '[^\s"''`]*[^\s"''`.,;:)]')), lambda word: pseudonym(word)
    ), needle(leaf)), false)
    WHEN is_redacted(text) THEN nullif(contains(text, pseudonym(needle(leaf))), false)
    ELSE false
END;

-- A key in which numbers and booleans that came as text stand as themselves, so that "1001" equals 1001.
CREATE OR REPLACE MACRO untyped(key) AS CASE WHEN regexp_matches(key, '"(-?[0-9][0-9.]*|true|false)"') THEN coalesce(
    try(canonical(regexp_replace(key, '"(-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?|true|false)"([,\]}])', '\1\2', 'g'))), key
) ELSE key END;

-- Whether the traced definition of a tool has a parameter at a dotted path.
CREATE OR REPLACE MACRO declares(definitions, tool, path) AS len(list_filter(
    json_extract(definitions, '$[*]'),
    lambda one: (one->>'name') = tool AND json_exists(one, '/parameters/properties/' || replace(path, '.', '/properties/'))
)) > 0;
