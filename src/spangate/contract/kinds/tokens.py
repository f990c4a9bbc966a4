"""Find values in text as whole tokens, in time that follows the length of the text and not the number of values.

A leaf is a JSON scalar, and its needle is the same value as it would stand in text.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from itertools import chain

import polars as pl

Pseudonym = Callable[[str], str | None]
# Texts in the order in which they became known, each after its place.
Sources = Sequence[tuple[int, str]]

_MARK = "\x01"
_CONTROLS = re.compile("[\x01-\x03]")
_AFTER_TEXT, _AFTER_FRACTION, _AFTER_INTEGER = (re.compile(f"{_MARK}{zeros}") for zeros in ("", "0*", r"(?:\.0+)?"))
# As the `tokens` macro.
_SECRET_SHAPED = re.compile(r"[\w+/=-]+(?:[.@][\w+/=-]+)*", re.ASCII)
# Up to this many needles, looking for each in turn is faster than building an automaton.
_FEW_NEEDLES = 32
_PIECE_LENGTH = 500
_PIECES_AT_ONCE = 4096


def has_token(text: str, needle: str, leaf: str) -> bool:
    """Letters, digits and _ continue a token, and so do - . and @ between them. Scripts that write no spaces do not.

    A number may have trailing zeros.
    """
    if needle not in text:
        return False
    if f'"{needle}"' in text:
        return True
    marked = f" {_CONTROLS.sub(' ', text)}  ".replace(needle, _MARK) if needle else ""
    occurrence = _AFTER_TEXT if leaf.startswith('"') else _AFTER_FRACTION if "." in needle else _AFTER_INTEGER
    return any(
        _ends_token(marked[max(start - 2, 0) : start][::-1], ".@") and _ends_token(marked[end : end + 2], ".@-")
        for start, end in map(re.Match.span, occurrence.finditer(marked))
    )


def first_places(needles: dict[str, str], sources: Sources, pseudonym: Pseudonym) -> dict[str, int]:
    """For each leaf in `needles` that a source has, the place of the first such source."""
    found = _search(needles, sources, has_token)
    # A value that is secret by its key's name has a pseudonym only where it stands under that key.
    missed = {leaf: needle for leaf, needle in needles.items() if leaf not in found}
    aliases = {leaf: alias for leaf, needle in missed.items() if (alias := pseudonym(needle))}
    found |= _search(aliases, sources, lambda text, alias, _: alias in text)
    if any("[redacted:" in needle for needle in missed.values()):
        words = {word: place for place, text in reversed(sources) for word in _SECRET_SHAPED.findall(text)}
        hidden = {pseudonym(word): place for word, place in words.items()}
        for leaf, needle in missed.items():
            if needle in hidden:
                found[leaf] = min(hidden[needle], found.get(leaf, hidden[needle]))
    return found


def _search(needles: dict[str, str], sources: Sources, test: Callable[[str, str, str], bool]) -> dict[str, int]:
    leaves, found = defaultdict(list), {}
    for leaf, needle in needles.items():
        leaves[needle].append(leaf)
    for place, text, needle in _candidates(leaves, sources):
        for leaf in leaves[needle]:
            if leaf not in found and test(text, needle, leaf):
                found[leaf] = place
        if len(found) == len(needles):
            break
    return found


def _candidates(needles: Collection[str], sources: Sources) -> Iterator[tuple[int, str, str]]:
    """In order, each text or piece of one with each needle that it contains."""
    if len(needles) <= _FEW_NEEDLES:
        yield from ((place, text, needle) for place, text in sources for needle in needles if needle in text)
        return
    # Cutting before a separator that no needle has changes no answer, and keeps the test of one pair short.
    separators = re.escape("".join(set(",;{}[]()\n ") - set(chain.from_iterable(needles))))
    piece = re.compile(f".{{1,{_PIECE_LENGTH}}}[^{separators}]*" if separators else ".+", re.DOTALL)
    pieces = [(place, part) for place, text in sources for part in piece.findall(text)]
    for start in range(0, len(pieces), _PIECES_AT_ONCE):
        some = pieces[start : start + _PIECES_AT_ONCE]
        held = pl.Series([part for _, part in some]).str.extract_many(list(needles), overlapping=True).list.unique()
        for (place, part), contained in zip(some, held.to_list(), strict=True):
            yield from ((place, part, needle) for needle in contained)


def _ends_token(beyond: str, joiners: str) -> bool:
    """`beyond` is the two characters next to an occurrence, the nearer first."""
    if beyond and beyond[0] in ".@-":
        return beyond[0] in joiners and len(beyond) == 2 and not _is_word(beyond[1])
    return bool(beyond) and not _is_word(beyond[0])


@cache
def _is_word(character: str) -> bool:
    if character.isascii():
        return character.isalnum() or character in ("_", _MARK)
    # Python's own patterns do not know scripts.
    return bool(pl.Series([character]).str.contains(r"[\p{Latin}\p{Greek}\p{Cyrillic}\pN]")[0])
