CREATE OR REPLACE MACRO clip(text) AS
    CASE WHEN length(text::VARCHAR) > 80 THEN left(text::VARCHAR, 79) || '…' ELSE text::VARCHAR END;

-- A key as people read it: ["A-1",5] becomes "A-1",5.
CREATE OR REPLACE MACRO shown(key) AS clip(regexp_replace(key, '^\[(.*)\]$', '\1'));

-- Calls that share an idempotency key are one effect.
CREATE OR REPLACE MACRO effect_of(idempotency_key, step) AS coalesce('key ' || idempotency_key, step::VARCHAR);

-- A failure after which the caller cannot know whether the call took effect.
CREATE OR REPLACE MACRO timed_out(error_type, error_message) AS regexp_matches(
    concat_ws(' ', error_type, left(error_message, 300)),
    '(?i)time[ _-]?out|timed[ _-]?out|deadline|\b504\b|connection[ _-]?(reset|aborted|closed|lost)|ECONNRESET'
);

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

-- Whether the needle stands in the text as a whole token. Letters, digits and _ continue a token, and so
-- do - . and @ between them; scripts that write no spaces do not. A number may have trailing zeros.
-- Each occurrence is swapped for a control character, so that one fixed pattern serves every needle.
CREATE OR REPLACE MACRO has_token(text, needle, leaf) AS CASE WHEN contains(text, needle) THEN regexp_matches(
    replace(
        ' ' || regexp_replace(text, '[\x01-\x03]', ' ', 'g') || '  ',
        needle,
        CASE WHEN leaf[1] = '"' THEN chr(1) WHEN contains(needle, '.') THEN chr(2) ELSE chr(3) END
    ),
    replace(
        '([^W.@-]|[^W][.@])(\x01|\x020*|\x03(\.0+)?)([^W.@-]|[.@-][^W])',
        'W', '\p{Latin}\p{Greek}\p{Cyrillic}\pN_\x01-\x03'
    )
) ELSE false END;
