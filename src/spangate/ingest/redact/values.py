"""Redact one value, whatever it holds, without reading again the messages that earlier values held.

There are three shortcuts, from the fastest to the most general. Each gives exactly what `_whole` would.
A list may extend one that was seen before; a document may be made of objects that were; or all of a text was.
"""

from functools import partial

from spangate.ingest.redact import documents, screen
from spangate.ingest.redact.cache import Cache
from spangate.ingest.redact.documents import Context
from spangate.ingest.redact.names import SECRET_ROLES, Names, Role
from spangate.ingest.redact.patterns import Pattern
from spangate.ingest.redact.prose import Prose
from spangate.ingest.redact.pseudonyms import Pseudonyms

# Each level of JSON within a JSON string is read again, so their number is bounded to keep the time linear.
_MAX_NESTING = 12
# Text that comes near that bound is hidden whole, and such a result must not be reused at a lower level.
_MAX_CACHED_NESTING = 3
_MAX_PASSES = 4
# A context is copied for each piece, so a deeper one would make the time quadratic.
_DEEPEST_CONTEXT = 16
# A shorter list is screened in less time than its start is looked up.
SHORTEST_HISTORY = 1024


class Values:
    def __init__(self, names: Names, patterns: list[Pattern], pseudonyms: Pseudonyms) -> None:
        self._names, self._pseudonyms = names, pseudonyms
        self._suspects = screen.create(names, patterns)
        self._prose = Prose(names, patterns, pseudonyms)
        self._cache = Cache()

    def redact(self, text: str, role: Role, nesting: int = 0) -> str:
        is_history = len(text) >= SHORTEST_HISTORY and role is Role.PLAIN and nesting <= _MAX_CACHED_NESTING
        return (is_history and self._extended(text, nesting)) or self._screened(text, role, nesting)

    def _screened(self, text: str, role: Role, nesting: int) -> str:
        if not (role in SECRET_ROLES or self._suspects(text)) or role.spares(text):
            return text
        if nesting > _MAX_CACHED_NESTING:
            return self._whole(text, role, nesting)
        if role is Role.PLAIN and (hidden := self._in_pieces(text, nesting)):
            return hidden
        key = self._cache.key(text, role)
        if known := self._cache.results.get(key):
            return known[0] or text
        hidden = self._whole(text, role, nesting)
        self._cache.add(key, None if hidden == text else hidden)
        return hidden

    def _whole(self, text: str, role: Role, nesting: int) -> str:
        if nesting > _MAX_NESTING:
            return self._pseudonyms.of(text)
        if documents.is_document(text):
            return documents.rewrite(text, role, self._names, partial(self.redact, nesting=nesting + 1))[0]
        if role.is_secret:
            return self._pseudonyms.of_credential(text)
        # A replacement makes a new word boundary, which can uncover a secret that was joined to the first.
        for _ in range(_MAX_PASSES):
            before, text = text, self._prose.redact(text)
            if text == before or not self._suspects(text):
                return text
        return self._pseudonyms.of(text)

    def _extended(self, text: str, nesting: int) -> str | None:
        """Redact only what follows the longest list that this one extends. None if it is no list of objects."""
        if not (text.startswith('[{"') and text.endswith("}]")):
            return None
        opened = text[:-1]
        length, start, key = self._cache.take_prefix(opened, documents.separator_of(text))
        if length == len(opened):
            hidden = f"{start}]" if start else text
        else:
            # The known start is whole JSON, and the rest must be, so neither changes how the other is read.
            rest = f"[{text[length + 1 :]}" if length else text
            if not documents.is_one_value(rest):
                return None
            hidden = self._screened(rest, Role.PLAIN, nesting)
            if length:
                hidden = f"{start or text[:length]},{hidden[1:]}" if start or hidden != rest else text
        self._cache.add_prefix(key, opened, None if hidden == text else hidden[:-1])
        return hidden

    def _in_pieces(self, text: str, nesting: int) -> str | None:
        """Redact only the objects that are new. None if the text cannot be cut.

        A cut can fall inside `"credentials": [...]`, so each piece is read in the context that the last one left.
        """
        if not (cut := documents.cut(text)):
            return None
        pieces, clean = cut.pieces, self._cache.clean
        context: Context = ()
        for position, piece in enumerate(pieces):
            if context or piece not in clean:
                if len(context) > _DEEPEST_CONTEXT or not (result := self._piece(piece, context, nesting)):
                    return None
                pieces[position], context = result
        return cut.join()

    def _piece(self, piece: str, context: Context, nesting: int) -> tuple[str, Context] | None:
        key = self._cache.key(piece, context)
        if known := self._cache.results.get(key):
            return known[0] or piece, known[1]
        text = documents.enclose(piece)
        if not context and not self._suspects(text) and documents.is_one_value(text):
            hidden, after = piece, context
        elif documents.is_document(text, may_be_cut_short=False):
            redact = partial(self.redact, nesting=nesting + 1)
            text, after = documents.rewrite(text, Role.PLAIN, self._names, redact, context)
            hidden = documents.piece_of(text)
        else:
            return None
        if hidden == piece and not context and not after:
            self._cache.add_clean(piece)
        elif len(after) <= _DEEPEST_CONTEXT:
            self._cache.add(key, hidden, after)
        return hidden, after
