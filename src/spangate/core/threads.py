"""Work that releases the GIL, such as reading Parquet files, spread over a few threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_THREADS = min(os.cpu_count() or 1, 4)
_FEWEST_ITEMS = 4


def mapped(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """The results in the order of the items. A few items are not worth starting threads for."""
    if len(items) < _FEWEST_ITEMS:
        return list(map(work, items))
    with ThreadPoolExecutor(_THREADS, "reader") as pool:
        return list(pool.map(work, items))
