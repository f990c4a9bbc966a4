"""Search for the point at which a condition starts to hold."""

from bisect import bisect_left
from collections.abc import Callable


def first(holds: Callable[[int], bool], least: int, most: int) -> int | None:
    """The smallest number in the range for which a condition holds, given that it holds for all larger ones too.

    It tries small numbers first, so a wide range costs little.
    """
    step = 1
    while least <= most:
        probe = min(least + step - 1, most)
        if holds(probe):
            return least + bisect_left(range(least, probe), True, key=holds)
        least, step = probe + 1, step * 2
    return None


def first_near(holds: Callable[[int], bool], guess: int, most: int) -> int | None:
    """As `first` from 0, with few tries if the guess is close."""
    if not holds(guess):
        return first(holds, guess + 1, most)
    fails = first(lambda back: not holds(guess - back), 1, guess)
    return 0 if fails is None else guess - fails + 1
