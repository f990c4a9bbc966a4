import hmac
import json

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.ingest.otlp.schema import LOGS, SPANS
from spangate.ingest.redact.redactor import Redactor
from spangate.ingest.redact.settings import RedactionSettings
from spangate.store.schemas import OUTCOMES

EMAIL, CARD, WORD = "nia.li@example.com", "4111" + "1" * 12, "hunter" + "2"
API_KEY = "sk" + "-" + "a1B2" * 8
JWT = "ey" + "J" + "a1" * 8 + "." + "b2" * 8 + "." + "c3" * 8
PEM = "-----BEGIN " + "PRIVATE KEY-----\n" + "QUJD" * 8 + "\n-----END " + "PRIVATE KEY-----"
SHAPES = [EMAIL, CARD, API_KEY, JWT, PEM, "3782 822463 " + "10005", "o'neil@example.org"]


def redactor(**settings):
    return Redactor(RedactionSettings(**settings), b"k")


DEFAULT = redactor()
OWN = redactor(keys=["SSN", "*token*"], patterns=[r"ID-\S+", r"^\d{9}$", r"\d{6}"], exempt_keys=["support"])
P = DEFAULT.pseudonym


def redact(text, name="a", using=DEFAULT):
    rows = pa.Table.from_pylist([{"attributes": {name: text}}], SPANS)
    once = using.rows("spans", rows)
    assert using.rows("spans", once).equals(once)
    return once["attributes"][0].as_py()[0][1]


def test_a_pseudonym_is_a_keyed_hash():
    assert P(EMAIL) == f"[redacted:{hmac.new(b'k', EMAIL.encode(), 'sha256').hexdigest()[:16]}]"


@given(
    st.sampled_from(SHAPES),
    st.lists(
        st.sampled_from([lambda v: json.dumps([v]), lambda v: json.dumps({v: 1}), "see\n{} .".format]), max_size=4
    ),
)
def test_a_shape_has_one_pseudonym_however_it_is_wrapped(secret, wrappers):
    text, expected = secret, P(secret)
    for wrap in wrappers:
        text, expected = wrap(text), wrap(expected)
    assert redact(text) == expected


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("{'to': 'hi\\n<>'}", EMAIL),
        ("{'password': '<>', 'n': 1}", WORD),
        ('{"a": "{\\"apiKey\\": \\"<>', WORD),
        ('got {"a": "{\\"api_key\\": \\"<>\\"}"}', WORD),
        ("GET /a?access_token=<>&page=2", WORD),
        ("postgres://app:<>@db.example.com/x", WORD),
        ("Authorization: Basic <>\nHost: a", WORD),
        ("Cookie: <>\nHost: a", "a=1; b=2"),
        ("API key: <>.", WORD),
        ("sent Bearer <>", WORD * 2),
        ("private_key=<>", PEM),
        ("2024 <> 123", "4111 " + "1111 1111 1111"),
        ('{"credentials": {"a": ["<>", true]}, "n": [1.10, 1e400, 107505301260286111]}', WORD),
        ('{"properties": {"password": {"type": "string", "minLength": 8, "default": "<>"}}}', WORD),
    ],
)
def test_only_the_secret_changes(template, secret):
    assert redact(template.replace("<>", secret)) == template.replace("<>", P(secret))


def test_escapes_and_numbers_give_the_pseudonym_of_the_value():
    escaped = EMAIL.replace("@", "\\u0040")
    assert json.loads(redact(f'["{escaped}", {CARD}, {{"pwd": 12}}]')) == [P(EMAIL), P(CARD), {"pwd": P("12")}]
    assert redact("/a?to=" + EMAIL.replace("@", "%40")) == "/a?to=" + P(EMAIL)
    assert P(EMAIL) in redact(f'["\\ud800 {EMAIL}"]')


@pytest.mark.parametrize(
    "name",
    ["gen_ai.usage.input_tokens", "llm.token_count.total", "idempotency_key", "eval.key.order", "nextPageToken", "key"],
)
def test_names_that_only_look_secret(name):
    assert redact("123", name) == "123"
    assert redact(json.dumps({name: "123"})) == json.dumps({name: "123"})


@pytest.mark.parametrize(
    "text",
    [
        '{"password": null, "secret": true, "token": ""}',
        "{'password': {'type': 'string'}, 'token': None}",
        '{"token": "Hi", "logprob": -0.1}',
        f"1766000000000 1766000000000003 107505301260286111 0.{CARD} {CARD}.5 ab{CARD} 4111111111111112",
        "00000000-4111-1111-1111-111100000000 pkg@1.2.3 logo@2x.png task-0123456789abcdef0123456789",
        "the bearer of Bearer authentication",
        f'{{"span_id": "{CARD}"}}',
    ],
)
def test_text_that_only_looks_secret(text):
    assert redact(text) == text


def test_the_users_keys_patterns_and_exemptions():
    document = {"ssn": 1, "a": "ID-7", "b": 123456789, "support": [EMAIL], "input_tokens": 130213, "t": 1766000000000}
    hidden = {"ssn": P("1"), "a": P("ID-7"), "b": P("123456789")}
    assert json.loads(redact(json.dumps(document, separators=(",", ":")), using=OWN)) == document | hidden
    assert redact(EMAIL, "app.support", OWN) == redact(EMAIL, "eval.run.id") == EMAIL
    assert redact(EMAIL, using=redactor(enabled=False)) == EMAIL


@pytest.mark.parametrize("pattern", ["(", "(?<=a)b", "a*"])
def test_a_bad_pattern_is_refused(pattern):
    with pytest.raises(ValueError, match="the pattern"):
        RedactionSettings(patterns=[pattern])


PIECES = [*SHAPES, *"\"'\\{}[]:=, \n@é", "password", "token=", "Bearer ", "ID-", "support", "123456", "x"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
DOCUMENTS = st.recursive(
    TEXTS | st.none() | st.integers() | st.just(int(CARD)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


@given(DOCUMENTS, st.sampled_from([DEFAULT, OWN]))
def test_json_stays_valid_and_a_second_pass_changes_nothing(document, using):
    text = json.dumps({"outer": json.dumps([document])})
    json.loads(json.loads(redact(text, using=using))["outer"])


def test_deep_nesting():
    assert redact("[" * 5000 + CARD + "]" * 5000) == "[" * 5000 + f'"{P(CARD)}"' + "]" * 5000


@pytest.mark.parametrize(("table", "schema"), [("spans", SPANS), ("logs", LOGS)])
def test_every_column_of_sliced_and_chunked_rows(table, schema):
    def rows(value):
        held = {"a": value, value: "b", "password": None}
        row = dict.fromkeys(("name", "status_message", "trace_state", "body"), value) | {"span_id": CARD}
        row |= {"attributes": held, "resource": held, "events": [{"name": value, "attributes": held}]}
        whole = pa.Table.from_pylist([row, {}, row | {"links": [{"span_id": CARD, "attributes": held}]}], schema)
        return whole[1:], pa.concat_tables([whole[2:], whole])

    for before, after in zip(rows(EMAIL), rows(P(EMAIL)), strict=True):
        assert DEFAULT.rows(table, before).equals(after)


def test_an_outcome_still_matches_its_run():
    row = {"run_id": EMAIL, "key": {"ssn": "7"}, "expected": CARD, "observed": json.dumps(EMAIL), "source": EMAIL}
    (stored,) = OWN.rows("outcomes", pa.Table.from_pylist([row], OUTCOMES)).to_pylist()
    assert stored["key"] == [("ssn", redact("7", "eval.key.ssn", OWN))] == [("ssn", P("7"))]
    assert [json.loads(stored["expected"]), json.loads(stored["observed"])] == [P(CARD), P(EMAIL)]
    assert (stored["run_id"], stored["source"]) == (EMAIL, P(EMAIL))


def test_a_plain_word_as_a_pattern():
    assert redact("é acme é", using=redactor(patterns=["acme"])) == f"é {P('acme')} é"


def test_a_card_after_an_escape_that_ends_in_a_digit():
    assert json.loads(redact(json.dumps(["\u00a0" + CARD]))) == ["\u00a0" + P(CARD)]


@pytest.mark.parametrize(
    "name",
    [
        *("password_confirmation", "password1", "db_pass", "OPENAI_KEY", "ACME_KEY", "openaiKey", "SECRET_KEY_BASE"),
        *("auth", "access_tokens", "app.api_keys.0", "app.credentials.value", "app.access_tokens.1"),
    ],
)
def test_secret_names_in_every_syntax(name):
    assert redact(WORD, name) == P(WORD)
    for template in ('{"%s": "%s"}', '{"%s": ["%s"]}', "%s=%s", "run --%s %s"):
        assert redact(template % (name, WORD)) == template % (name, P(WORD))


@pytest.mark.parametrize("name", ["cache_key", "PRIMARY_KEY", "eval.key.value", "first_pass", "author", "tokens.0"])
def test_more_names_that_only_look_secret(name):
    assert redact(WORD, name) == WORD


@pytest.mark.parametrize(
    "template",
    [
        *("Authorization: Api-Key @@", "Authorization: Key @@", "**Password:** @@", "**Password**: `@@`"),
        *("password=SecretStr('@@')", "mysql --password @@ db", "<password>@@</password>"),
        '<a:Password type="text"><![CDATA[@@]]></a:Password>',
        '["run", "--api-key", "@@", "next"]',
        "['run', '--api-key', '@@', 'next']",
        '[["accept", "a"], ["x-api-key", "@@"]]',
        "[(b'x-api-key', b'@@')]",
        '[{"name": "password", "type": "text", "value": "@@"}, {"name": "a", "value": "b"}]',
        '{"value": "@@", "key": "password"}',
        "{'key': 'password', 'value': '@@'}",
        '{"auth": {"user": "mia", "password": "@@"}, "access_tokens": 12}',
    ],
)
def test_the_value_is_hidden_and_not_its_neighbours(template):
    text, expected = template.replace("@@", WORD), template.replace("@@", P(WORD))
    assert redact(text) == expected
    assert redact(json.dumps({"a": text})) == json.dumps({"a": expected})


@pytest.mark.parametrize("text", [f"traceId={CARD}", f"Span ID: {CARD}", f"eval.run.id={EMAIL}", f"Support: {EMAIL}"])
def test_a_name_spares_its_value_in_prose(text):
    assert redact(f"{text} to {EMAIL}", using=redactor(exempt_keys=["support"])) == f"{text} to {P(EMAIL)}"


def test_an_unknown_scheme_goes_with_its_token():
    assert redact(f"Authorization: Acme {WORD}") == "Authorization: " + P(f"Acme {WORD}")


@pytest.mark.parametrize(
    "text",
    ['{"required": ["password", "user"]}', '["--password", "--host"]', "psql --no-password db", "login <token> now"],
)
def test_neighbours_that_are_no_value(text):
    assert redact(text) == text


@pytest.mark.parametrize("name", ["service.version", "gen_ai.agent.version", "langsmith.metadata.eval.task.id"])
@pytest.mark.parametrize("label", ["bot@v2.canary", "agent@1.2.3-rc.beta"])
def test_a_label_is_not_an_address(name, label):
    assert redact(label, name) == label
    for text in (json.dumps({name: label}), f"{name}={label}"):
        assert redact(text) == text
    assert redact(label, name, redactor(keys=[name])) == P(label)
    assert redact(f"password={WORD}", name) == f"password={P(WORD)}"
