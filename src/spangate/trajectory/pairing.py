"""Match the tool calls that a model asked for with the spans that ran them.

Ids repeat within a run, and many tracers give none, so no single key will do.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from itertools import takewhile
from typing import NamedTuple

import polars as pl

from spangate.trajectory import frames
from spangate.trajectory.twins import has_prefix


class _Item(NamedTuple):
    """A request, or a span. `asker` is the model call that made the request, and None for a span."""

    position: int
    run: int
    asker: int | None
    name: str | None
    call_id: str | None
    arguments: str | None
    hands_off: bool


_Key = Callable[[_Item], Hashable | None]
_PAIRS = pl.Schema({"position": pl.UInt32, "request": pl.UInt32})
# Up to so many items, the loop is quicker than the queries that would spare it most of them.
_FEW = 200
# Stands for whatever arguments a request has.
_ANY = object()


def pair(items: pl.DataFrame) -> pl.DataFrame:
    """From `items` in time order, the `position` of each span that has a request, and that of its `request`."""
    plain = frames.nulls(_PAIRS, 0)
    if len(items) > _FEW:
        plain, items = _plain_pairs(items)
    pairs = _in_turn(list(map(_Item._make, items[list(_Item._fields)].rows())))
    found = [
        pl.Series(name, values, _PAIRS[name])
        for name, values in (("position", [*pairs]), ("request", [*pairs.values()]))
    ]
    return plain.vstack(frames.of(found))


def _plain_pairs(items: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The pairs with an id of their own, as most are, and the other items that may yet have a partner."""
    position, asks = pl.col("position"), pl.col("asker").is_not_null()
    plain = frames.collect(
        items.lazy()
        .filter(pl.col("call_id") != "")
        .group_by("run", "name", "call_id")
        .agg(position.last(), request=position.first(), items=pl.len(), first=asks.first(), last=asks.last())
        .filter(items=2, first=True, last=False)
        .select("position", "request")
    )
    rest = frames.where(items, ~frames.is_among(items["position"], pl.concat(plain.get_columns())))
    return plain, rest.filter(asks.any().over("run") & ~asks.all().over("run"))


def _in_turn(items: list[_Item]) -> dict[int, int]:
    pairs: dict[int, int] = {}
    keys: tuple[_Key, ...] = (
        _name_and_id,
        lambda item: item.call_id,
        lambda item: item.arguments and (item.name, item.arguments),
        lambda item: item.name,
        lambda item: item.hands_off or None,
    )
    for key in keys:
        _match(items, key, pairs, trusts_ids=key is keys[3])
        taken = {*pairs, *pairs.values()}
        items = [item for item in items if item.position not in taken]
    # Clocks differ between services, so a span can seem to start before its request.
    _match(sorted(items, key=lambda item: item.asker is None), _name_and_id, pairs, trusts_ids=False)
    _match_prefixed(items, pairs)
    return pairs


def _match_prefixed(items: list[_Item], pairs: dict[int, int]) -> None:
    """The model may know a tool under the prefix of its MCP server, while the span has the server's own name."""
    taken = {*pairs, *pairs.values()}
    # By run, name and arguments, the requests in order, each after its place among the items.
    waiting: dict[int, dict[str, dict[object, list[tuple[int, _Item]]]]] = {}
    for place, item in enumerate(items):
        if item.position in taken or not item.name:
            continue
        by_name = waiting.setdefault(item.run, {})
        if item.asker is not None:
            for arguments in (item.arguments or None, _ANY):
                by_name.setdefault(item.name, {}).setdefault(arguments, []).append((place, item))
            continue
        named = (each for name, each in by_name.items() if _differ_by_prefix(name, item.name))
        fitting = (
            each.get(key, []) for each in named for key in ((item.arguments, None) if item.arguments else (_ANY,))
        )
        if latest := sorted(found for requests in fitting for found in _of_latest_turn(requests, taken)):
            first = next(request for _, request in latest if request.asker == latest[-1][1].asker)
            taken.add(first.position)
            pairs[item.position] = first.position


def _of_latest_turn(requests: list[tuple[int, _Item]], taken: set[int]) -> list[tuple[int, _Item]]:
    """The free requests of the last model call that has any. Drops the taken ones after them."""
    while requests and requests[-1][1].position in taken:
        requests.pop()
    latest = takewhile(lambda found: found[1].asker == requests[-1][1].asker, reversed(requests))
    return [found for found in latest if found[1].position not in taken]


def _differ_by_prefix(asked: str, ran: str) -> bool:
    return has_prefix(asked, ran) or has_prefix(ran, asked)


def _name_and_id(item: _Item) -> Hashable | None:
    return item.call_id and (item.name, item.call_id)


def _match(items: Iterable[_Item], key_of: _Key, pairs: dict[int, int], trusts_ids: bool) -> None:
    """Give each span the first free request of the latest model call that has one with its key."""
    waiting: dict[Hashable, list[deque[_Item]]] = {}
    for item in items:
        if (key := key_of(item)) is None:
            continue
        turns = waiting.setdefault((item.run, key), [])
        if item.asker is not None:
            if not turns or turns[-1][0].asker != item.asker:
                turns.append(deque())
            turns[-1].append(item)
        elif turns and not (trusts_ids and _contradict(item, turns[-1][0])):
            pairs[item.position] = turns[-1].popleft().position
            if not turns[-1]:
                turns.pop()


def _contradict(span: _Item, request: _Item) -> bool:
    """Other ids and other arguments make another call, even of the same tool."""
    return all((span.call_id, request.call_id, span.arguments, request.arguments))
