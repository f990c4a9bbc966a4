"""History that is parsed once gives the same parts as history that is parsed in every span."""

import json
import random
from functools import partial

import polars as pl
import pytest

from spangate.trajectory import contents, history
from spangate.trajectory.dialects.registry import DIALECTS
from spangate.trajectory.options import options

READERS = sorted({option.messages.reader for option in options("input") if option.messages})
# Few texts, so that equal messages repeat. Some look like the end of an array.
TEXTS = ["ok", "ok", "é}]", '"}], {', "", "\\"]
DAMAGE = [
    lambda text: text[:-1],
    lambda text: text[: len(text) // 2],
    lambda text: text[:-1] + ",]",
    lambda text: text[:-1] + ",,{}]",
    lambda text: text[:-1] + ', "loose"]',
    lambda text: text + ', {"role": "user", "content": "after"}]',
    lambda text: text[:-2] + "]",
    lambda text: f'{{"messages": {text}}}',
    lambda text: text[:-1] + " ]",
    lambda _: '["}]',
    lambda _: "[]",
]


@pytest.fixture(autouse=True)
def however_short(monkeypatch):
    monkeypatch.setattr(history, "_FEWEST_BYTES", 0)
    monkeypatch.setattr(history, "_FEWEST_BYTES_EACH", 0)


def any_message(chance):
    text, role, call = chance.choice(TEXTS), chance.choice(["user", "assistant", "system"]), chance.choice("ab")
    return chance.choice(
        [
            {"role": role, "parts": [{"type": "text", "content": text}]},
            {"role": "tool", "parts": [{"type": "tool_call_response", "id": call, "response": [{"n": 1.0}]}]},
            {"role": role, "content": text},
            {"role": role, "content": [{"type": "text", "text": text}, {"type": "tool_use", "id": call, "name": "f"}]},
            {"role": "assistant", "tool_calls": [{"id": call, "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": call, "content": text},
            {"type": "function_call_output", "call_id": call, "output": text},
            {"role": role, "message": json.dumps({"content": text})},
            {},
        ]
    )


def conversations(chance):
    """Histories that grow, repeat, branch and lose their start, some of them damaged, in any order."""
    arrays = []
    for _ in range(15):
        messages, separators = [], chance.choice([(",", ":"), (", ", ": ")])
        for _ in range(chance.randrange(1, 10)):
            if chance.random() < 0.15:
                messages = chance.choice([messages[:-1], messages[1:]])
            messages = messages + [any_message(chance) for _ in range(chance.randrange(3))]
            arrays.append(text := json.dumps(messages, separators=separators, ensure_ascii=False))
            if chance.random() < 0.2:
                arrays.append(chance.choice(DAMAGE)(text))
    chance.shuffle(arrays)
    return pl.Series(arrays)


@pytest.mark.parametrize("seed", range(len(READERS)))
def test_stripped_history_reads_as_whole_history(seed):
    arrays, parse = conversations(random.Random(seed)), partial(contents.parse, READERS[seed])
    if "from_python" in READERS[seed]:
        arrays = arrays.str.replace_all('"role"', "'role'", literal=True)
    assert history.parts(arrays, parse).to_list() == parse(arrays).to_list()


def test_each_message_is_parsed_once_and_equal_messages_stay():
    message = {"role": "tool", "parts": [{"type": "tool_call_response", "response": "same"}]}
    arrays, parsed = pl.Series([json.dumps([message] * count) for count in (3, 1, 5, 3, 2)]), []

    def parse(some):
        parsed.extend(some.drop_nulls())
        return contents.parse("genai_parts(messages)", some)

    assert history.parts(arrays, parse).list.len().to_list() == [3, 1, 5, 3, 2]
    assert "".join(parsed).count("same") == 5


def test_only_input_and_output_are_given_as_messages():
    given = [(fact, each) for dialect in DIALECTS for fact in dialect.facts for each in dialect.expressions(fact)]
    assert {fact for fact, each in given if not isinstance(each, str)} == {"input", "output"}
