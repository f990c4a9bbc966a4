"""Messages and tools in numbered attributes."""

import json

import numpy as np
import pyarrow as pa

from spangate.ingest.otlp.schema import ATTRIBUTES
from spangate.trajectory import indexed
from spangate.trajectory.entries import Entries


def read(reader, *spans):
    rows = np.arange(len(spans))
    maps = pa.array([[(f"p.{key}", value) for key, value in span.items()] for span in spans], ATTRIBUTES)
    return reader(Entries(len(spans), [(maps, rows)]).prefixed("p.", rows), len(spans)).to_list()


def texts(*spans):
    return [parts and [(part["role"], part["text"]) for part in parts] for parts in read(indexed.parts, *spans)]


def test_messages_are_ordered_by_number_and_share_their_role_with_their_items():
    span = {"10.content": "last", "2.tool_calls.0.arguments": "{}", "2.content": "first", "2.role": "ai"}
    assert texts({}, span, {"other": "x"}) == [
        None,
        [("assistant", "first"), ("assistant", "{}"), (None, "last")],
        None,
    ]


def test_of_two_spellings_of_a_field_the_first_attribute_counts():
    assert texts({"0.content": "a", "0.message.content": "b"}, {"0.message.content": "b", "0.content": "a"}) == [
        [(None, "a")],
        [(None, "b")],
    ]


def test_keys_that_name_no_message_give_no_parts():
    assert texts({"other": "x"}) == [None]


def test_spans_with_the_same_keys_keep_their_own_tools():
    spans = [{"0.name": "a"}, {}, {"0.name": "b"}, {"0.name": "a"}, {"1.name": "a"}, {"0.name": "a", "1.name": None}]
    found = [json.loads(text or "[]") for text in read(indexed.as_json, *spans)]
    assert [{entry["key"]: entry["value"] for entry in entries} for entries in found] == spans
