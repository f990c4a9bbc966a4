"""What the name of a key says about its value."""

import fnmatch
import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache

from spangate.ingest.redact.patterns import Pattern

RUN_KEY_PREFIX = "eval.key."
# How the name of a credential ends, in lower case and without separators.
_QUALIFIED_KEYS = (
    "api|access|secret|private|signing|encryption|subscription|account|master|license|auth|ssh|jwt|hmac"
    "|openai|anthropic|claude|gemini|mistral|cohere|groq|openrouter|deepseek|azure|aws|stripe|sendgrid|twilio"
)
_QUALIFIED_PASS = "db|database|sql|pg|postgres|redis|mongo|smtp|mail|ftp|ssh|ldap|proxy|admin|root|user|auth|login"
_QUALIFIED_TOKENS = "access|refresh|o?auth|api|bearer|id|csrf|secret"
# Endings that say which copy or part of a credential this is.
_PARTS = "confirmation|confirm|again|repeat|base|values|value|plaintext|plain|raw|hash|b64"
# A superset of the names that `Names.role` finds secret. It leaves out `total_tokens`, which most model calls hold.
_NAME_END = (
    rf"(?:(?i-u:(?:pass[_. -]*(?:word|wd|phrase)|pwd|secret|cookie|credential|(?:{_QUALIFIED_KEYS})[_. -]*key)s?"
    rf"|token|auth|authorization|cvv|cvc|pin(?:[_. -]*(?:number|code))?|otp|(?:pass|security)[_. -]*code"
    rf"|(?:{_QUALIFIED_TOKENS})[_. -]*tokens|(?:{_QUALIFIED_PASS})[_. -]*pass"
    rf"|(?:amz|goog)[_. -]*signature)|_KEYS?)(?i-u:(?:[_. 0-9-]|{_PARTS})*)"
)
_SUSPECT = (
    rf"""{_NAME_END}(?:["']|(?:[\\"'\s*`]|\\[nrt])*[:=>]|\\+["']|\(\\*["']|(?:\]|%5[Dd]) *=)"""
    rf"|{_NAME_END}(?:[\s,]|\\+[nr])+(?i-u:value)[:=]"
    rf"|(?:--|<| -|ENV | set )[A-Za-z0-9_.:-]*{_NAME_END}(?:\s|\\+[nrt])"
)
_SPARING = r"(?i-u:(?:trace|span)[_. -]*id|service\.|gen_ai\.agent\.|deployment\.environment|eval\.)"

_SECRET = re.compile(
    rf"(?:passwords?|passwd|passphrase|pwd|secrets?|token|authorization|cookies?|credentials?|cvv|cvc"
    rf"|(?:{_QUALIFIED_KEYS})keys?|(?:{_QUALIFIED_PASS})pass|(?:amz|goog)signature)\Z"
)
# Not `gpio_pin`, nor `pin_code`, which is India's postal code.
_PIN = re.compile(
    r"(?:\A|_(?:security|account|user|customer|transaction|payment|bank|banking|verification|support|access|new|old"
    r"|current))_m?pin(?:_number)?\Z|_(?:card|atm|debit|sim|login|unlock|wallet)_pin(?:_number|_?code)?\Z"
    r"|_(?:otp|pass_?code|card_security_code)\Z"
)
_PART = re.compile(rf"(?:_(?:{_PARTS})|_?[0-9]{{1,6}}+){{1,4}}\Z")
_TOKEN_LIST = re.compile(rf"_(?:{_QUALIFIED_TOKENS})_?tokens\Z")
# No list of vendors is complete, but an environment variable that ends in _KEY is seldom anything else.
_VARIABLE = re.compile(r"(?<![\w-])[A-Z][A-Z0-9_]*_KEYS?(?:_?[0-9]{1,6})?\Z")
_HARMLESS_KEY = re.compile(
    r"_(?:idempotency|cache|primary|foreign|unique|partition|sort|range|hash|row|shard|routing|group|lookup|dedupe?"
    r"|index|object|s3|public|publishable|project|issue|order|eval|run|invalid|missing|duplicate)_keys?\Z"
)
# Releases and tasks are told apart by these, and `bot@v2.canary` has the shape of an address.
_LABEL = re.compile(
    r"(?:\A|\.)(?:(?:service|gen_ai\.agent)\.(?:name|version)|deployment\.environment(?:\.name)?|eval\.task\.id)\Z"
)
_LABEL_VALUE = re.compile(r"""(?:[^"'=:<{\[]|:(?!//|\s))*+""")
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
    # `auth` holds a credential, or an object of settings that have names of their own.
    SECRET_UNLESS_OBJECT = 6
    LABEL = 7

    @property
    def is_secret(self) -> bool:
        return self in SECRET_ROLES

    def spares(self, value: str) -> bool:
        if self in (Role.COUNT, Role.SECRET_OR_COUNT):
            return bool(_COUNT_VALUE.fullmatch(value))
        if self is Role.LABEL:
            return bool(_LABEL_VALUE.fullmatch(value))
        return self is Role.EXEMPT or (self is Role.ID and bool(_ID_VALUE.fullmatch(value)))


SECRET_ROLES = frozenset((Role.SECRET, Role.SECRET_OR_COUNT, Role.SECRET_UNLESS_OBJECT))


class Names:
    def __init__(self, secret: Sequence[str], exempt: Sequence[str]) -> None:
        self._secret, self._exempt = _globs(secret), _globs([*exempt, "eval.run.id"])
        self._cached = lru_cache(maxsize=16_384)(self._role)
        # Occurs in any text that gives a value a secret name.
        self.suspect = Pattern("|".join((_SUSPECT, *map(_hint_of, secret))))
        # Occurs in any text with a name that spares a value which has the shape of a secret.
        self.sparing = Pattern("|".join((_SPARING, *map(_hint_of, exempt))))

    def role(self, name: str) -> Role:
        return self._cached(name) if len(name) <= _LONGEST_CACHED else self._role(name)

    def _role(self, name: str) -> Role:
        lower = name.lower()
        joined = _SEPARATORS.sub("", lower)
        if self._exempt.match(lower):
            return Role.EXEMPT
        if self._secret.match(lower):
            return Role.SECRET_OR_COUNT if _COUNT.search(joined) else Role.SECRET
        if _LABEL.search(lower):
            return Role.LABEL
        words = _PART.sub("", _SEPARATORS.sub("_", "_" + _WORD_START.sub("_", name).lower()).rstrip("_"))
        if _TOKEN_LIST.search(words):
            return Role.SECRET_OR_COUNT
        if _COUNT.search(joined):
            return Role.COUNT
        if _ID.search(joined):
            return Role.ID
        if name.endswith("-") or _HARMLESS_TOKEN.search(words):
            return Role.PLAIN
        if _PIN.search(words) or _PIN.search(f"_{lower.rpartition('.')[2]}"):
            return Role.SECRET
        if _SECRET.search(words.replace("_", "")) or (_VARIABLE.search(name) and not _HARMLESS_KEY.search(words)):
            return Role.SECRET
        return Role.SECRET_UNLESS_OBJECT if words.endswith("_auth") else Role.PLAIN

    def of_flag(self, flag: str) -> Role:
        """The role of the argument after `--flag`. A switch such as `--no-password` takes none."""
        name = flag.lstrip("-")
        return Role.PLAIN if name.startswith(("no-", "ask-", "with-", "use-", "skip-")) else self.role(name)


def _hint_of(glob: str) -> str:
    """A pattern for text that every matching name holds, however it is escaped."""
    literal = re.sub(r"\[.*\]", "*", glob.lower())
    longest = max(re.split(r"[^a-z0-9_]", literal), key=len)
    return f"(?i:{longest})"


def _globs(globs: Sequence[str]) -> re.Pattern[str]:
    """A glob matches the whole name, or what follows any dot in it."""
    sources = [fnmatch.translate(prefix + glob.lower()) for glob in globs for prefix in ("", "*.")]
    return re.compile("|".join(sources) or "(?!)")
