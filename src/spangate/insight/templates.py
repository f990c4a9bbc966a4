"""Error messages with their numbers, ids and quoted values masked, so that those with one cause read alike."""

import re

import pyarrow as pa
import pyarrow.compute as pc

MASK = "<*>"
_LONGEST = 160
_READ = 600
_TRACEBACK = "Traceback (most recent call last)"

_PARTS = re.compile(
    r"""
    (?P<kept>
        # A status code is the cause itself: a 404 is not a 503.
        (?i:\b(?:http(?:/[\d.]+)?|status|status.?code|error|code|errno)\b)["']?[\s:=]{0,3}[1-5]\d\d(?![\w.,]?\d)\b
        | ^[45]\d\d(?=:?\ [A-Z])
        # In a JSON body, a key and the sentence under a key such as "message" are not values.
        | ["'](?i:message|msg|error|detail|reason|type|code|status)["']\ ?:\ ?["']?(?:[A-Za-z_]+["'])?
        | ["'][A-Za-z_]+["'](?=\ ?:)
    )
    | \[redacted:[^\]]*\]
    | \b[a-z][a-z0-9+]*://[^\s"'<>]*[^\s"'<>.,;:)]
    | (?<!\w)(?:"(?!\s?[,}])[^"]*"|'(?!\s?[,}])[^']*'|`[^`]*`|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019)(?!\w)
    | (?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+
    | (?<![\w/.~])[.~]{0,2}(?:/[\w.@+-]*\w){2,}/?
    # Any word with a digit, with the words that are joined to it: an id, a date, an amount or an address.
    | (?P<word>[#$\u20ac\u00a3-]?\w+(?:(?:[-.:/+]|(?<=\d),(?=\d))\w+)*%?)
    """,
    re.VERBOSE,
)
_DIGIT = re.compile(r"\d")
_SEVERAL = re.compile(rf"{re.escape(MASK)}(?:[,;]? ?{re.escape(MASK)})+")


def template(message: str | None) -> str:
    """`Order #W123 not found` becomes `Order <*> not found`. No message gives an empty template."""
    text = (message or "").strip()
    if text.startswith(_TRACEBACK):
        text = text.rpartition("\n")[2]
    masked = _SEVERAL.sub(MASK, _PARTS.sub(_masked, " ".join(text[:_READ].split())))
    return masked if len(masked) <= _LONGEST else masked[: _LONGEST - 1] + "…"


def templates(messages: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """The template of each message. Each distinct one is read once."""
    distinct = pc.unique(messages)
    made = pa.array(map(template, distinct.to_pylist()), pa.string())
    found = made.take(pc.index_in(messages, distinct, skip_nulls=False))
    return found if isinstance(found, pa.ChunkedArray) else pa.chunked_array([found])


def _masked(part: re.Match[str]) -> str:
    is_plain_word = part["word"] and not _DIGIT.search(part["word"])
    return part[0] if part["kept"] or is_plain_word else MASK
