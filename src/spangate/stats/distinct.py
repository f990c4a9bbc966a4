"""Tasks that are alike are counted together, so a bound costs the same for any number of them."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

_FEW_ROWS = 200


def distinct_rows(columns: Sequence[np.ndarray]) -> list[tuple[Any, ...]]:
    """In order, each followed by how often it occurs."""
    if len(columns[0]) > _FEW_ROWS:
        values = [each[:1] if each.min() == each.max() else np.unique(each, return_counts=True)[0] for each in columns]
        if math.prod(shape := [len(each) for each in values]) < 1 << 63:
            keys = np.zeros(len(columns[0]), np.int64)
            for own, column in zip(values, columns, strict=True):
                if len(own) > 1:
                    keys = keys * len(own) + np.searchsorted(own, column)
            keys, counts = np.unique(keys, return_counts=True)
            found = (own[places].tolist() for own, places in zip(values, np.unravel_index(keys, shape), strict=True))
            return list(zip(*found, counts.tolist(), strict=True))
    rows = Counter(zip(*(each.tolist() for each in columns), strict=True))
    return [(*row, count) for row, count in sorted(rows.items())]
