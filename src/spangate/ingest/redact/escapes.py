"""Read through the escapes of text that is not JSON: a repr, a URL, JSON quoted in a sentence."""

import re
from bisect import bisect_right

_CODE = r"""(u[0-9a-fA-F]{4}|[nrt"'/]"""
_ONE_LEVEL = re.compile(rf"\\{_CODE}|\\)")
_ANY_LEVEL = re.compile(rf"\\++{_CODE})?|%([2-7][0-9a-fA-F]|0[9aAdD])")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


class Unescaped:
    """The text without escapes of any depth, and the way back to positions in the original."""

    def __init__(self, original: str) -> None:
        self._positions, self._shifts = [0], [0]
        self.text = _ANY_LEVEL.sub(self._decode, original)

    def original(self, position: int) -> int:
        return position + self._shifts[bisect_right(self._positions, position) - 1]

    def _decode(self, match: re.Match[str]) -> str:
        self._positions.append(match.start() - self._shifts[-1] + 1)
        self._shifts.append(self._shifts[-1] + len(match[0]) - 1)
        return well_formed(chr(int(match[2], 16)) if match[2] else _character(match[1] or "\\"))


def unescape(text: str, levels: int) -> str:
    for _ in range(levels):
        text = _ONE_LEVEL.sub(lambda match: _character(match[1]), text)
    return well_formed(text)


def well_formed(text: str) -> str:
    """Join surrogate pairs and replace lone ones, which neither Arrow nor Rust takes."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _character(code: str) -> str:
    return chr(int(code[1:], 16)) if code[0] == "u" else _CONTROLS.get(code, code)
