"""Work that releases the GIL, such as reading Parquet files, spread over a few threads."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_THREADS = min(os.cpu_count() or 1, 4)
# Fewer are not worth starting threads for.
_FEWEST_ITEMS = 4


def mapped(work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int = _THREADS) -> Iterator[_Result]:
    """The results in the order of the items, worked out a few ahead of their use. One thread keeps that order."""
    if len(items) < _FEWEST_ITEMS:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads, "ahead") as pool:
        coming = deque(pool.submit(work, item) for item in items[: 2 * threads])
        for item in items[2 * threads :]:
            coming.append(pool.submit(work, item))
            yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
