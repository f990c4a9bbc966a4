-- The body of a Python string literal, with JSON's escapes. Escaped backslashes go first, so that none pairs with what follows.
CREATE OR REPLACE MACRO json_escapes(body) AS
    replace(replace(replace(replace(body, '\\', '\u005c'), '\''', ''''), '"', '\"'), '\x', '\u00');

-- What Python's repr() writes for dicts, lists, strings, numbers, booleans and None, as JSON. NULL for anything else.
CREATE OR REPLACE MACRO from_python(literal) AS try(json(array_to_string(list_transform(
    regexp_extract_all(literal, '(?s)''(?:[^''\\]|\\.)*''|"(?:[^"\\]|\\.)*"|\w+|[^''"\w]+|.'),
    lambda token: CASE
        WHEN len(token) > 1 AND token[1] IN ('''', '"') THEN '"' || json_escapes(token[2:-2]) || '"'
        WHEN token IN ('True', 'False') THEN lower(token)
        WHEN token = 'None' THEN 'null'
        ELSE token
    END
), '')))::VARCHAR;
