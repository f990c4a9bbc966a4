"""Find runs by what their steps hold: a text, or a call of a tool.

Parts never change, so what is found in each is kept. A visit reads parts, the newest first, until its time is up, and
the next visit goes on from there. A search that nobody watches therefore costs nothing more.
"""

import re
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from cachetools import TTLCache

from spangate.core import threads
from spangate.ingest.otlp.schema import TEXT
from spangate.scoring.sample import NO_VALUE, Sample
from spangate.server.web.run_index import RunIndex
from spangate.store.store import Store

_STEP_TEXTS = ["user_input", "arguments", "result", "error_type", "error_message"]
_KEYS = pa.list_(pa.struct([pa.field("key", TEXT, nullable=False), ("value", TEXT)]))
_RUN_TEXTS = pa.schema([("run_id", TEXT), ("final_answer", TEXT), ("keys", _KEYS)])
_CALLS = pa.array(["tool", "handoff"])
_KEPT_BYTES, _KEPT_S, _ENTRY_BYTES = 128 << 20, 900, 500
# For a text or for each tool, two rows of numbers: the part's runs that have it, and the first step of each that does.
_Found = dict[str, np.ndarray]
_kept: TTLCache[Hashable, _Found] = TTLCache(
    _KEPT_BYTES, _KEPT_S, getsizeof=lambda found: sum(each.nbytes + _ENTRY_BYTES for each in found.values())
)
# One visitor reads at a time, so that searches leave room for receiving and deciding.
_guard, _turn = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class Search:
    found: Sample
    # The rows that there was no time to look at.
    unread: Sample
    # For each run of the index, the first step that has the text, or else calls the first tool. 0 for none.
    steps: np.ndarray
    # Every tool that is called in the parts that were read.
    tools: list[str]


def search(
    store: Store, index: RunIndex, among: Sample, text: str | None, tools: Sequence[str], until: float
) -> Search:
    """The rows that hold the text and called each tool. Reads at least one part, unless another search has the turn."""
    runs = index.runs_of(among)
    size = index.run_count
    steps, met = np.zeros(size, np.int32), np.zeros(size, np.int8)
    is_read, called = np.zeros(size, bool), set[str]()
    parts = index.parts_of(among)
    subjects: list[str | None] = [*([None] if tools else []), *([text] if text else [])]
    read = _read_until(store, [name for name, _, _ in parts], subjects, until)
    for name, first, last in parts:
        if name not in read:
            continue
        found, is_read[first:last] = read[name], True
        called.update(found.get(None, ()))
        wanted = [*(found[None].get(tool) for tool in reversed(tools)), *([found[text][text]] if text else [])]
        for rows, first_steps in (each for each in wanted if each is not None):
            met[first + rows] += 1
            steps[first + rows] = first_steps
    has_all = met[runs] == len(tools) + bool(text)
    return Search(among.keep(has_all), among.keep(~is_read[runs]), steps, sorted(called - {NO_VALUE}))


def _read_until(
    store: Store, parts: list[str], subjects: list[str | None], until: float
) -> dict[str, dict[str | None, _Found]]:
    """For each part that is known by then, what it has of each subject: a text, or None for the tools."""

    def known(name: str) -> dict[str | None, _Found]:
        with _guard:
            found = {subject: _kept.get((store, name, subject)) for subject in subjects}
        return {subject: each for subject, each in found.items() if each is not None}

    def read(name: str) -> dict[str | None, _Found]:
        found = known(name)
        for subject in set(subjects) - found.keys():
            found[subject] = _tools(store, name) if subject is None else _text(store, name, subject)
            with _guard:
                _kept[store, name, subject] = found[subject]
        return found

    done = {name: found for name in parts if len(found := known(name)) == len(subjects)}
    waiting = [name for name in parts if name not in done]
    if waiting and _turn.acquire(timeout=max(until - time.monotonic(), 0)):
        try:
            in_time = threads.mapped(
                lambda name: read(name) if name == waiting[0] or time.monotonic() < until else {}, waiting
            )
            done |= {name: found for name, found in zip(waiting, in_time, strict=True) if found}
        finally:
            _turn.release()
    return done


def _tools(store: Store, part: str) -> _Found:
    """The runs that called no tool stand under the name that slices give them."""
    columns = ["run_id", "kind", "name"]
    steps = store["steps"].read(part, [*columns, "step"], coded=columns).unify_dictionaries().combine_chunks()
    run_ids = store["runs"].read(part, ["run_id"])["run_id"].combine_chunks()
    found, is_idle = {}, np.ones(len(run_ids), bool)
    if steps.num_rows:
        owners, kinds, names = (steps[name].chunk(0) for name in columns)
        is_call = pc.is_in(kinds.dictionary, _CALLS).take(kinds.indices)
        calls = pa.table({"row": pc.index_in(owners.dictionary, run_ids).take(owners.indices), "name": names.indices})
        calls = calls.append_column("step", steps["step"]).filter(is_call).drop_null()
        rows, codes, numbers = (column.to_numpy() for column in calls.columns)
        is_idle[rows] = False
        # A run's steps are stored in order, so the first of each pair is its earliest.
        _, firsts = np.unique(codes.astype(np.int64) * len(run_ids) + rows, return_index=True)
        for own in np.split(firsts, np.flatnonzero(np.diff(codes[firsts])) + 1) if len(firsts) else ():
            found[names.dictionary[codes[own[0]]].as_py()] = np.array([rows[own], numbers[own]], np.int32)
    return found | {NO_VALUE: np.array([np.flatnonzero(is_idle), np.zeros(is_idle.sum())], np.int32)}


def _text(store: Store, part: str, text: str) -> _Found:
    def holds(values: pl.Expr) -> pl.Expr:
        return values.str.contains(_pattern(text))

    in_steps = pl.any_horizontal(holds(pl.col(_STEP_TEXTS)))
    pieces = store["steps"].stream(part, ["run_id", "step", *_STEP_TEXTS])
    empty = store["steps"].schema.empty_table()
    steps = pl.concat(pl.DataFrame(each).filter(in_steps).select("run_id", "step") for each in chain([empty], pieces))
    runs = pl.DataFrame(store["runs"].read(part, _RUN_TEXTS.names).cast(_RUN_TEXTS)).with_row_index("row")
    runs = runs.join(steps.group_by("run_id").min(), "run_id", how="left")
    in_keys = pl.col("keys").list.eval(holds(pl.element().struct.field("value"))).list.any()
    found = runs.filter(pl.col("step").is_not_null() | holds(pl.col("final_answer")) | in_keys)
    return {text: np.array([found["row"], found["step"].fill_null(0)], np.int32)}


def _pattern(text: str) -> str:
    """Matches the text in any case, with any white space for its spaces, and however JSON has escaped it."""
    return "(?i)" + r"(?:\s|\\+[nrt])+".join("".join(map(_spellings, word)) for word in text.split())


def _spellings(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    cases = {each for each in (character, character.lower(), character.upper()) if len(each) == 1}
    units = (re.findall("....", each.encode("utf-16-be", "surrogatepass").hex()) for each in cases)
    escaped = ("".join(rf"\\+u{unit}" for unit in each) for each in units)
    itself = (r"\\*" if character in '"/\\' else "") + rf"\x{{{ord(character):x}}}"
    return f"(?:{'|'.join([itself, *escaped])})"
