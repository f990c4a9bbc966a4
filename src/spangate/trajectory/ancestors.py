"""Questions about the ancestors of many spans at once, each answered in O(n log depth)."""

import numpy as np

NONE = -1


class AncestorIndex:
    """`parent[i]` is the position of span i's parent, or NONE. Spans in or under a cycle become roots."""

    def __init__(self, parent: np.ndarray) -> None:
        self.parent = parent
        self.depth, self.in_cycle = self._measure()
        if self.in_cycle.any():
            self.parent = np.where(self.in_cycle, NONE, parent)
            self.depth, _ = self._measure()

    def nearest(self, mask: np.ndarray) -> np.ndarray:
        """For each span, itself or its closest ancestor that is in `mask`, or NONE."""
        # NONE indexes the extra last element, which points at itself.
        up = np.append(np.where(mask, np.arange(len(mask)), self.parent), NONE)
        while not np.array_equal(further := up[up], up):
            up = further
        return up[:-1]

    def nearest_above(self, mask: np.ndarray) -> np.ndarray:
        above: np.ndarray = np.append(self.nearest(mask), NONE)[self.parent]
        return above

    def outermost(self, mask: np.ndarray) -> np.ndarray:
        """Which spans of `mask` have no ancestor in it."""
        outermost: np.ndarray = mask & (self.nearest_above(mask) == NONE)
        return outermost

    def innermost(self, mask: np.ndarray) -> np.ndarray:
        """Which spans of `mask` have no descendant in it."""
        innermost = np.append(mask, False)
        innermost[self.nearest_above(mask)[mask]] = False
        return innermost[:-1]

    def _measure(self) -> tuple[np.ndarray, np.ndarray]:
        up = np.append(self.parent, NONE)
        depth = (up != NONE).astype(np.int64)
        for _ in range(len(up).bit_length()):
            if (up == NONE).all():
                break
            depth, up = depth + depth[up], up[up]
        return depth[:-1], up[:-1] != NONE
