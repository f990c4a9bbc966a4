"""Redact one value, whatever it holds."""

from functools import partial

from spangate.ingest.redact import documents
from spangate.ingest.redact.names import Names, Role
from spangate.ingest.redact.prose import Prose
from spangate.ingest.redact.pseudonyms import Pseudonyms
from spangate.ingest.redact.screen import Screen

# Each level of JSON within a JSON string is read again, so their number is bounded to keep the time linear.
_MAX_NESTING = 12
_MAX_PASSES = 4


class Values:
    """Serves one batch, whose messages repeat from span to span. No secret is remembered beyond it."""

    def __init__(self, names: Names, screen: Screen, prose: Prose, pseudonyms: Pseudonyms) -> None:
        self._names, self._screen, self._prose, self._pseudonyms = names, screen, prose, pseudonyms
        self._seen: dict[tuple[str, Role], str] = {}

    def redact(self, text: str, role: Role, nesting: int = 0) -> str:
        hidden = self._seen.get((text, role))
        if hidden is None:
            hidden = self._seen[text, role] = self._redact(text, role, nesting)
        return hidden

    def _redact(self, text: str, role: Role, nesting: int) -> str:
        if role.spares(text) or not (role.is_secret or self._screen.suspects(text)):
            return text
        if nesting > _MAX_NESTING:
            return self._pseudonyms.of(text)
        if documents.is_document(text):
            return documents.rewrite(text, role, self._names, partial(self.redact, nesting=nesting + 1))
        if role.is_secret:
            return self._pseudonyms.of_credential(text)
        # A replacement makes a new word boundary, which can uncover a secret that was joined to the first.
        for _ in range(_MAX_PASSES):
            before, text = text, self._prose.redact(text)
            if text == before or not self._screen.suspects(text):
                return text
        return self._pseudonyms.of(text)
