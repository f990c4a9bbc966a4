"""Secrets that their surroundings give away, and the ordinary values that look like them."""

import json

import pytest

from tests.ingest.redact.test_redactor import P, redact, redactor
from tests.support import planted

WORD = "S3cret" + "Value"
PERSONAL = redactor(phone_numbers=True, ibans=True)


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"c": text}), lambda text: f"ran {[text]!r}"])
@pytest.mark.parametrize(
    ("template", "secret"),
    [
        *((template, f"{WORD}0123456789") for templates in planted.FOUND.values() for template in templates),
        ("https://example.com/v1?key=<>", "aBcDEfgHiJKlmnop"),
        ("password: <>", f"!!str {WORD}"),
        ("curl -b '<>' x", f"session={WORD}; a=b"),
        ("https://a.example.com/c?sig=<>&se=1", f"ab.{WORD}"),
        ("postgres://app:<>@db/x", f"{WORD}/x+y"),
        ("amqp://app:<>@db/x?a=b", f"/{WORD}"),
        ('curl --user "admin:<>" x', f"{WORD} two"),
        ("https://hooks.slack.com/services/<>", f"T000/B000/{WORD}"),
        ("use <>.", "SG" + f".{'a' * 22}.{'b' * 43}"),
        ("use <>.", "tvly" + f"-dev-{'a' * 32}"),
        ("use <>.", "hvs" + f".{'a' * 90}"),
        ("https://api.telegram.org/<>/getMe", "bot123456789" + f":AA{'a' * 33}"),
        ('{"pin": "<>"}', "4711"),
        ("card_pin=<>", "4711"),
    ],
)
def test_only_the_secret_changes(template, secret, wrap):
    assert redact(wrap(template.replace("<>", secret))) == wrap(template.replace("<>", P(secret)))


@pytest.mark.parametrize("template", ["login --password\t<>", '<password\n  type="plain"><></password>'])
def test_white_space_that_json_escapes_hides_no_name(template):
    found = redact(json.dumps({"c": template.replace("<>", WORD)}))
    assert json.loads(found) == {"c": template.replace("<>", P(WORD))}


def test_a_password_in_a_list_is_read_through_its_escapes():
    password = 'é "two" \\'
    assert json.loads(redact(json.dumps(["curl", "-u", f"a:{password}"]))) == ["curl", "-u", f"a:{P(password)}"]


def test_a_user_that_is_an_address_is_hidden_apart_from_its_password():
    assert redact(f"curl -u ana@example.com:{WORD} x") == f"curl -u {P('ana@example.com')}:{P(WORD)} x"


def test_a_block_of_several_lines_is_hidden_whole():
    assert (
        redact("secret: |\n  one\n\n  two: 2\nnext: 1")
        == f"secret: |\n  {P('one' + chr(10) * 2 + '  two: 2')}\nnext: 1"
    )


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com:8443/users/@ana",
        "http://localhost:${PORT}/@vite/client",
        "file://C:/Users/ana@work",
        "if not password:\n    raise Refused",
        "password:\n  type: string",
        "DB_PASSWORD=\nDB_PORT=5432\nAPI_KEY=\n```",
        "['Enter the password:\\n', 'next']",
        "Password\n========\nif row['token'] == 'x1': select('password', 'user')",
        "login --password\n  --verbose",
        "The user is identified by email, and can login with password reset.",
        '{"programs": ["curl", "mysql"], "flags": ["-u", "a:b", "-pv"], "customer_pin_code": "560001"}',
        "mysql -P3306 -p shop && mkdir -pv a; docker run -p 80:80 a",
        'curl -u "$USER:$TOKEN" x | sort -u a:b',
        "https://example.com/browse?key=PROJ-1234&code=SUMMER10&appid=customerAccountNumber",
        "https://example.com/get?key=reports-2025-01-final.csv",
        '{"gpio_pin": 13, "pin_code": "560001", "pin": true, "spin": 3}',
        "secret_santa_list task-1234567890 SKU1234567890 +1 415 555 0132 DE89370400440532013000",
    ],
)
def test_ordinary_values_stay(text):
    assert redact(text) == text


@pytest.mark.parametrize(
    "value",
    [
        "+1 415 555 0132",
        "+442079460958",
        "(415) 555-0132",
        "415.555.0132",
        "555-123-2002",
        "DE89 3704 0044 0532 0130 00",
        "BE68539007547034",
    ],
)
def test_phone_numbers_and_ibans_are_options(value):
    assert redact(f"Use {value} EUR.", using=PERSONAL) == f"Use {P(value)} EUR."


def test_those_options_spare_other_numbers():
    text = "DE88370400440532013000 2025-01-31T10:00:00+01:00 +1234.56 W-415-555-0132 4155550132 10.200.300.4000"
    assert redact(text, using=PERSONAL) == text
    assert redact("4155550132", "customer.phone_number", PERSONAL) == P("4155550132")
