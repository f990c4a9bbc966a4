"""Match the tool calls that a model asked for with the spans that ran them.

Ids repeat within a run, and many tracers give none, so no single key will do.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import polars as pl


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


def pair(items: pl.DataFrame) -> pl.DataFrame:
    """From `items` in time order, the `position` of each span that has a request, and that of its `request`."""
    position, asks = pl.col("position"), pl.col("asker").is_not_null()
    # Most calls have an id of their own, and need no loop.
    plain = (
        items.filter(pl.col("call_id") != "")
        .group_by("run", "name", "call_id")
        .agg(position.last(), request=position.first(), items=pl.len(), first=asks.first(), last=asks.last())
        .filter(items=2, first=True, last=False)
        .select("position", "request")
    )
    rest = items.filter(~position.is_in(pl.concat(plain.get_columns()).implode()))
    rest = rest.filter(asks.any().over("run") & ~asks.all().over("run"))
    pairs = _in_turn(list(map(_Item._make, rest.select(_Item._fields).iter_rows())))
    return pl.concat([plain, pl.DataFrame([list(pairs), list(pairs.values())], plain.schema, orient="col")])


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
    return pairs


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
