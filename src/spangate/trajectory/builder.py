"""Keep a store's runs and steps up to date with its spans.

The `runs` table has a mark for each source table: the version up to which all its rows are in runs. A live server
defers open runs (see `backlog`) and holds the marks behind them, so any other process, and the same one after a
restart, finds them again by reading on from the marks.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np

from spangate.core import clock
from spangate.store import lookup, parts
from spangate.store.store import Store
from spangate.store.table import File
from spangate.trajectory import arrivals, replacing, sampled
from spangate.trajectory.arrivals import SOURCES
from spangate.trajectory.backlog import Backlog, Deferred
from spangate.trajectory.build import Trajectories
from spangate.trajectory.build_config import BuildConfig
from spangate.trajectory.replacing import Built
from spangate.trajectory.sessions.stored import Uncommitted

_CONFIG_FILE = "recipe.json"
_CONFIG_FIX = "restore it from a backup, or delete it and run a command with the store's [runs] and [prices] settings"
# The version of `spans` up to which every trace was built after its root span came. Reading on from the other marks
# skips those traces.
ROOTS = "roots"
_MARKS = ("recipe", ROOTS, *SOURCES)
# The decoded spans and log records that one pass takes on, which bounds its memory.
PASS_BYTES = 96 << 20
_KEPT_IN_MEMORY = {"spans": 256 << 20, "logs": 128 << 20}

# Which traces of the backlog the caller needs now, whether they are due or not.
_Needed = Callable[[Backlog], np.ndarray]


@dataclass
class _Progress:
    """How far this process has read a store. It changes only under the `derive` lock."""

    # The marks as this process left them. If the table has others, it starts again from those.
    marks: dict[str, int] = field(default_factory=dict)
    backlog: Backlog = field(default_factory=lambda: Backlog({}))
    # The files in the backlog, each with its table and the version that it came after.
    files: dict[str, tuple[str, int]] = field(default_factory=dict)
    # The newest version of each source table that any thread has asked for.
    goal: dict[str, int] = field(default_factory=lambda: dict.fromkeys(SOURCES, 0))
    # For threads without the lock: the versions that had been read when a pass last reached the goal, and what it left.
    reached: tuple[dict[str, int], Deferred] = field(default_factory=lambda: ({}, Deferred()))

    @property
    def has_read_all(self) -> bool:
        return all(self.backlog.seen[source] >= version for source, version in self.goal.items())


_progress: WeakKeyDictionary[Store, _Progress] = WeakKeyDictionary()


def stored_config(store: Store) -> BuildConfig:
    return BuildConfig.model_validate_json(store.sealed_note(_CONFIG_FILE, _CONFIG_FIX) or "{}")


def adopt(store: Store, config: BuildConfig, unless: Callable[[], bool] = lambda: False) -> bool:
    """From now on build the store's runs this way. The next `catch_up` rebuilds those that it has.

    Returns False, and changes nothing, if the store has another config and `unless` holds.
    """
    if config != stored_config(store):
        with store.lock("derive"):
            if unless():
                return False
            sampled.check_change(store, stored_config(store), config)
            store.write_sealed_note(_CONFIG_FILE, config.model_dump_json().encode())
    return True


def wait_until_built(store: Store, timeout_s: float) -> bool:
    """For a process that cannot write. Returns whether another has built all that is stored now."""
    versions, deadline = _versions(store), time.monotonic() + timeout_s
    while _is_behind(store, versions):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def catch_up(store: Store) -> None:
    """Build every run that has new spans, deferred or not. Any process may call this; they take turns."""
    versions = _versions(store)
    while _is_behind(store, versions) or _has_other_config(store):
        _pass(store, versions, clock.now_us(), lambda backlog: backlog.having_rows_up_to(versions))


def build_due(store: Store, urgent: Iterable[str] = (), deferred_before: int = 0) -> Iterator[Built]:
    """Build the runs that are due, and defer the other open ones. No lock is held while the caller has an item.

    The `urgent` traces are due, and so is any that has waited since before `deferred_before`, in microseconds.
    """
    versions, now, wanted = _versions(store), clock.now_us(), set(urgent)
    progress = _progress.setdefault(store, _Progress())

    def needed(backlog: Backlog) -> np.ndarray:
        return np.where(backlog.since() < deferred_before, True, [trace in wanted for trace in backlog.traces])

    read, left = progress.reached
    is_unread = any(read.get(source, 0) < version for source, version in versions.items())
    # Another process may have built what this one deferred, or have begun to build all runs anew.
    is_outdated = progress.marks != store["runs"].marks(*_MARKS)
    more = is_unread or is_outdated or left.has_due(now, deferred_before) or bool(wanted and left.traces)
    more = more or _has_other_config(store)
    while more:
        built, more = _pass(store, versions, now, needed)
        if built:
            yield built


def deferred(store: Store) -> Deferred:
    """What the last `build_due` left for later."""
    return _progress.get(store, _Progress()).reached[1]


def keep_spans_in_memory(store: Store) -> None:
    """From now on, build what this process appends to the store without reading it back."""
    for source, capacity in _KEPT_IN_MEMORY.items():
        store[source].recent.capacity = capacity


def preview(store: Store, traces: lookup.Keys, uncommitted: Uncommitted) -> Trajectories:
    """The runs of `traces` as they are with the spans that are acknowledged but not yet in the tables."""
    return replacing.prepare(store, traces, stored_config(store), uncommitted).built


def _versions(store: Store) -> dict[str, int]:
    return {source: store[source].snapshot().version for source in SOURCES}


def _is_behind(store: Store, versions: Mapping[str, int]) -> bool:
    marks = store["runs"].marks(*SOURCES)
    return any(marks[source] < version for source, version in versions.items())


def _has_other_config(store: Store) -> bool:
    runs = store["runs"]
    return runs.snapshot().version > 0 and runs.mark("recipe") != stored_config(store).fingerprint


def _pass(store: Store, versions: Mapping[str, int], now: int, needed: _Needed) -> tuple[Built | None, bool]:
    """Read on towards `versions`, and build as many due traces as fit. Also returns whether work is left."""
    with store.lock("derive"):
        progress, config = _progress.setdefault(store, _Progress()), stored_config(store)
        marks = _resume(store, progress, config)
        progress.goal = {source: max(version, progress.goal[source]) for source, version in versions.items()}
        backlog = progress.backlog
        if not progress.has_read_all and replacing.sizes(store, backlog.traces)[backlog.ended()].sum() < PASS_BYTES:
            _read_on(store, progress, marks[ROOTS])
        traces, sizes = np.array(backlog.traces, object), replacing.sizes(store, backlog.traces)
        due, cannot_wait = backlog.ended(), backlog.were_put_off()
        # Until then, an open trace may have its root span in a file that is yet to be read.
        if progress.has_read_all:
            now_needed = needed(backlog).astype(bool)
            due, cannot_wait = due | now_needed | (backlog.due_at(sizes) <= now), cannot_wait | now_needed
        due = backlog.with_their_runs(due)
        chosen = traces[due][: replacing.fitting(sizes[due], PASS_BYTES)].tolist()
        replacement = replacing.prepare(store, chosen, config, (), PASS_BYTES, set(traces[due & ~cannot_wait]))
        backlog.put_off(replacement.put_off)
        backlog.remove(replacement.traces.to_pylist())
        left = np.fromiter((trace in backlog for trace in traces), bool, len(traces))

        reached = backlog.built_through() | {ROOTS: backlog.roots_built_through()}
        moved = {name: version for name, version in reached.items() if version > marks[name]}
        changes_runs, built = bool(replacement.built.runs.num_rows or replacement.replaced), None
        if changes_runs or moved.keys() & set(SOURCES):
            moved["recipe"] = config.fingerprint
            built = replacing.commit(store, replacement, moved)
            marks |= moved
        _release_files(store, progress, marks)
        progress.marks = marks
        if progress.has_read_all:
            progress.reached = dict(backlog.seen), backlog.summary(sizes[left])
        return built if changes_runs else None, bool((due & left).any()) or not progress.has_read_all


def current_marks(store: Store, config: BuildConfig) -> dict[str, int]:
    """Call with the `derive` lock held. If the runs were built under another config, it first removes them all."""
    if _has_other_config(store):
        marks = dict.fromkeys(_MARKS, 0) | {"recipe": config.fingerprint}
        parts.commit(store, [], store["runs"].snapshot().files, marks=marks)
    return store["runs"].marks(*_MARKS)


def _resume(store: Store, progress: _Progress, config: BuildConfig) -> dict[str, int]:
    """See that the backlog goes on from the table's marks, and return those."""
    marks = current_marks(store, config)
    if marks != progress.marks:
        _release_files(store, progress, marks)
        progress.backlog, progress.files = Backlog({source: marks[source] for source in SOURCES}), {}
        progress.reached = {}, progress.reached[1]
    # If the pass fails, the backlog may no longer match the marks.
    progress.marks = {}
    return marks


def _read_on(store: Store, progress: _Progress, roots_built: int) -> None:
    """Add about one pass's worth of new files to the backlog."""
    backlog, size, opened = progress.backlog, 0, set[str]()
    for source, version, files in _unread(store, progress):
        is_new_commit = version > backlog.seen[source]
        for file in files:
            if size >= PASS_BYTES:
                break
            if file.name in progress.files:
                continue
            for arrival in arrivals.in_file(store, source, file.name):
                if arrival.ends and source == "spans" and is_new_commit and version <= roots_built:
                    backlog.add_built(arrival.trace)
                    continue
                if not arrival.ends and arrival.trace not in backlog:
                    opened.add(arrival.trace)
                backlog.add(source, arrival)
            progress.files[file.name] = source, backlog.seen[source]
            size += arrivals.weight(store, source, file)
        else:
            backlog.seen[source] = max(version, backlog.seen[source])
            continue
        break
    runs = store.lookup("runs", "trace_ids").rows(list(opened), ["trace_ids", "has_top_span"])
    backlog.note_finished(lookup.keys_of(runs.filter(runs["has_top_span"])["trace_ids"])[0].to_pylist())


def _unread(store: Store, progress: _Progress) -> Iterator[tuple[str, int, list[File]]]:
    for source in SOURCES:
        for version, files in store[source].added_since(progress.backlog.seen[source]):
            yield source, version, files


def _release_files(store: Store, progress: _Progress, marks: Mapping[str, int]) -> None:
    for name, (source, after) in list(progress.files.items()):
        if after < marks[source]:
            store[source].recent.forget([name])
            del progress.files[name]
