"""A `cached_property` that holds no lock, as Python's own does from 3.12.

In 3.11 all instances of a class share one lock, so one contract's slow rule would stop the threads of the others.
"""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property
else:

    def cached_property(function: Callable[..., object]) -> functools.cached_property:
        unlocked = functools.cached_property(function)
        unlocked.lock = nullcontext()
        return unlocked
