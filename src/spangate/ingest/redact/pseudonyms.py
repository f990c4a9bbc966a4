"""What stands in the place of a secret."""

import hmac
import re

PSEUDONYM = re.compile(r"\[redacted:[0-9a-f]{16}\]")
SCHEME = r"(?i:bearer|basic|token|digest|negotiate|ntlm|oauth|ssws|bot|(?:api[-_]?)?key) ++"
_SCHEME = re.compile(SCHEME)
_NO_SECRET = frozenset(("", "true", "false", "null", "True", "False", "None"))


class Pseudonyms:
    def __init__(self, key: bytes) -> None:
        self._key = key

    def of(self, value: str) -> str:
        """A pseudonym is its own pseudonym, so that redacting twice changes nothing."""
        if PSEUDONYM.fullmatch(value):
            return value
        return f"[redacted:{hmac.digest(self._key, value.encode(errors='surrogatepass'), 'sha256')[:8].hex()}]"

    def of_credential(self, value: str) -> str:
        """The scheme stays, so that a token has one pseudonym in a header and out of it."""
        scheme = match[0] if (match := _SCHEME.match(value)) else ""
        secret = value[len(scheme) :]
        return value if secret in _NO_SECRET else scheme + self.of(secret)
