import json
import math
import random
from itertools import product

import pyarrow as pa
import pytest

from spangate.ingest.otlp.schema import LOGS, SPANS
from spangate.ingest.redact import cache, documents, values
from spangate.ingest.redact.names import Names
from spangate.ingest.redact.prose import Prose
from tests.ingest.redact.test_redactor import CARD, EMAIL, SHAPES, WORD, P, redact, redactor

OWN = {"keys": ["ssn"], "patterns": [r"\d{6}"], "exempt_keys": ["support"]}
KEYS = [
    *("role", "parts", "content", "messages", "type", "default", "name", "value", "logprob", EMAIL),
    *("credentials", "password", "pass_phrase", "auth", "token", "access_tokens", "total_tokens", "ssn"),
    *("support", "trace_id", "service.name", "eval.run.id", "properties"),
]
SCALARS = [*SHAPES, WORD, "password", "--token", "string", "é", "a}, {", "a},{", '}, {"', "\\", int(CARD), 123456, None]


def value(chance, depth):
    kind = chance.randrange(7) if depth else 0
    if kind < 3:
        return chance.choice(SCALARS)
    if kind == 3:
        return message(chance, depth - 1)
    items = [message(chance, depth - 1) if chance.random() < 0.8 else value(chance, 0) for _ in range(3)]
    return json.dumps(items) if kind == 4 else items


def message(chance, depth=2):
    return {chance.choice(KEYS): value(chance, depth) for _ in range(chance.randint(1, 3))}


def conversations(chance):
    """Histories that grow or slide, in wrappers and spellings, some cut short or spoiled."""
    pool = [message(chance) for _ in range(30)]
    for _ in range(15):
        history, key = chance.sample(pool, 5), chance.choice(KEYS)
        wrap = chance.choice([list, list, lambda items, key=key: {key: items, "tools": pool[:2]}])
        spelling = chance.choice([{}, {"separators": (",", ":")}, {"ensure_ascii": False}])
        for end in range(1, 6):
            text = json.dumps(wrap(history[max(0, end - 4) : end]), **spelling)
            at = chance.randrange(len(text))
            yield from (text, chance.choice([text, text[:at], text[:at] + text[at + 1 :]]))


def one_by_one(texts, settings):
    using = redactor(**settings)
    return [using.texts([text])[0] for text in texts]


@pytest.mark.parametrize(("seed", "settings"), [(0, {}), (1, {}), (2, OWN)])
def test_every_shortcut_equals_reading_the_whole(monkeypatch, seed, settings):
    texts = list(conversations(random.Random(seed)))
    assert sum(bool(documents.cut(text)) for text in texts) > len(texts) / 2
    in_pieces = one_by_one(texts, settings)
    monkeypatch.setattr(values, "SHORTEST_HISTORY", 0)
    by_prefix = one_by_one(texts, settings)
    monkeypatch.setattr(cache, "MAX_BYTES", 20_000)
    with_a_small_cache = one_by_one(texts, settings)
    monkeypatch.setattr(cache, "MAX_BYTES", 0)
    monkeypatch.setattr(documents, "cut", lambda text: None)
    monkeypatch.setattr(values, "SHORTEST_HISTORY", math.inf)
    assert in_pieces == by_prefix == with_a_small_cache == one_by_one(texts, settings)


def test_a_message_that_was_clean_is_secret_under_credentials():
    def history(word):
        return [{"role": "user", "content": word}] * 3

    def spelled(word):
        return json.dumps([{"role": P("user"), "content": P(word)}] * 3)

    using = redactor()
    assert WORD in redact(json.dumps([*history(WORD), {"to": EMAIL}]), using=using)
    assert redact(json.dumps({"credentials": history(WORD)}), using=using) == f'{{"credentials": {spelled(WORD)}}}'
    assert redact(json.dumps(history(WORD)), "credentials", using) == spelled(WORD)


def turns(count):
    return [{"role": "user", "content": f"write to {turn}{EMAIL}"} for turn in range(count)]


def attributes(held):
    return "spans", pa.Table.from_pylist([{"attributes": held}], SPANS)


HISTORIES = {
    "array": lambda said: attributes({"gen_ai.input.messages": json.dumps(said)}),
    "compact": lambda said: attributes({"ai.prompt.messages": json.dumps(said, separators=(",", ":"))}),
    "wrapped": lambda said: attributes({"input.value": json.dumps({"messages": [said], "model": "m"})}),
    "quoted": lambda said: attributes({"mlflow.spanInputs": json.dumps({"input": json.dumps(said)})}),
    "indented": lambda said: attributes({"input.value": json.dumps(said, indent=1)}),
    "indexed": lambda said: attributes({f"gen_ai.prompt.{n}.content": each["content"] for n, each in enumerate(said)}),
    "logs": lambda said: ("logs", pa.Table.from_pylist([{"body": json.dumps(each)} for each in said], LOGS)),
}


@pytest.mark.parametrize("form", HISTORIES)
def test_each_message_is_read_once_and_no_secret_is_kept(monkeypatch, form):
    read, original, using = [], Prose.redact, redactor()
    monkeypatch.setattr(Prose, "redact", lambda self, text: read.append(text) or original(self, text))
    for count in range(1, 8):
        assert EMAIL not in str(using.rows(*HISTORIES[form](turns(count))).to_pylist())
    assert read == [turn["content"] for turn in turns(7)]
    assert EMAIL not in repr(vars(using._values._cache))


def test_only_the_new_end_of_a_long_list_is_screened_and_only_its_latest_history_is_kept():
    using, screened = redactor(), []
    using.texts([json.dumps(turns(100))])
    suspects, held = using._values._suspects, using._values._cache._bytes
    using._values._suspects = lambda text: screened.append(text) or suspects(text)
    for count in (101, 103, 103):
        (hidden,) = using.texts([json.dumps(turns(count))])
        assert [each["content"] for each in json.loads(hidden)] == [
            f"write to {P(f'{n}{EMAIL}')}" for n in range(count)
        ]
    assert max(map(len, screened)) < 200
    assert using._values._cache._bytes - held < len(hidden)


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    using = redactor()
    using.texts([json.dumps([*turns(300), *({"n": n} for n in range(300))])])
    assert 0 < len(using._values._cache.results) + len(using._values._cache.clean) < 40


def test_every_secret_name_is_suspected():
    names = Names([], [])
    first = ["", "x", "access", "db", "x-amz", "total", "ACME", "pass", "id"]
    words = [
        "token",
        "tokens",
        "key",
        "KEY",
        "KEYS",
        "keys",
        "pass",
        "word",
        "phrase",
        "passwords",
        "signature",
        "auth",
        "Authorization",
        "cookies",
        "cvv",
    ]
    for parts in product(first, ["", "_", "-", ".", " "], words, ["", "2", "_hash", ".0.value"]):
        name = "".join(parts)
        assert not names.role(name).is_secret or names.suspect.occurs_in(f'"{name}": '), name
    assert not names.suspect.occurs_in('{"total_tokens": 1, "signature": "a", "first_pass": true}')
