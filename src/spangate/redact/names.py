"""What the name of a key says about its value."""

import fnmatch
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

RUN_KEY_PREFIX = "eval.key."
# How the name of a credential ends, in lower case and without separators.
_QUALIFIED_KEYS = "api|access|secret|private|signing|encryption|subscription|account|master|license"
_WORDS = "password|passwd|passphrase|pwd|secret|token|authorization|cookie|credential|cvv|cvc|signature"
HINTS = (*_WORDS.split("|"), "key")
SUSPECT = rf"""(?i-u:{_WORDS}|(?:{_QUALIFIED_KEYS})[_. -]*key)[sS]?[_. -]*(?:[\\"'\s]|\\[nrt])*[:=]"""

_SECRET = re.compile(
    rf"(?:passwords?|passwd|passphrase|pwd|secrets?|token|authorization|cookies?|credentials?|cvv|cvc"
    rf"|(?:{_QUALIFIED_KEYS})keys?|(?:amz|goog)signature)\Z"
)
_HARMLESS_TOKEN = re.compile(
    r"(?:page|next|prev|previous|cursor|continuation|pagination|sync|resume|idempotency"
    r"|_per|first|last|max|stop|_eos|_bos|_pad|_unk|input|output|prompt|completion|total)_?token\Z"
)
_COUNT = re.compile(r"tokens\Z|tokencount|tokenusage|tokensdetails")
_ID = re.compile(r"(?:trace|span)id\Z")
_COUNT_VALUE = re.compile(r"[0-9]{1,12}")
_ID_VALUE = re.compile(r"(?:0x)?(?:[0-9a-fA-F]{16}){1,2}")
_SEPARATORS = re.compile(r"[_. -]+")
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_LONGEST_CACHED = 256


class Role(IntEnum):
    PLAIN = 0
    SECRET = 1
    EXEMPT = 2
    COUNT = 3
    ID = 4
    # A user's `*token*` must catch `refresh_tokens` and spare `input_tokens`; only the value tells them apart.
    SECRET_OR_COUNT = 5

    @property
    def is_secret(self) -> bool:
        return self in (Role.SECRET, Role.SECRET_OR_COUNT)

    def spares(self, value: str) -> bool:
        if self in (Role.COUNT, Role.SECRET_OR_COUNT):
            return bool(_COUNT_VALUE.fullmatch(value))
        return self is Role.EXEMPT or (self is Role.ID and bool(_ID_VALUE.fullmatch(value)))


class Names:
    def __init__(self, secret: Sequence[str], exempt: Sequence[str]) -> None:
        self._secret, self._exempt = _globs(secret), _globs([*exempt, "eval.run.id"])
        self._cached = lru_cache(maxsize=16_384)(self._role)

    def role(self, name: str) -> Role:
        return self._cached(name) if len(name) <= _LONGEST_CACHED else self._role(name)

    def _role(self, name: str) -> Role:
        lower = name.lower()
        joined = _SEPARATORS.sub("", lower)
        if self._exempt.match(lower):
            return Role.EXEMPT
        if self._secret.match(lower):
            return Role.SECRET_OR_COUNT if _COUNT.search(joined) else Role.SECRET
        if _COUNT.search(joined):
            return Role.COUNT
        if _ID.search(joined):
            return Role.ID
        if name.endswith("-"):
            return Role.PLAIN
        words = _SEPARATORS.sub("_", "_" + _WORD_START.sub("_", name).lower())
        return Role.SECRET if _SECRET.search(joined) and not _HARMLESS_TOKEN.search(words) else Role.PLAIN


def hint_of(glob: str) -> str:
    """Text that every matching name holds, however it is escaped."""
    literal = re.sub(r"\[.*\]", "*", glob.lower())
    return max(re.split(r"[^a-z0-9_]", literal), key=len)


def _globs(globs: Sequence[str]) -> re.Pattern[str]:
    """A glob matches the whole name, or what follows any dot in it."""
    sources = [fnmatch.translate(prefix + glob.lower()) for glob in globs for prefix in ("", "*.")]
    return re.compile("|".join(sources) or "(?!)")
