"""A run's content as people read it, for templates."""

import json
import re

from markupsafe import Markup, escape

_OPENS_JSON = re.compile(r'\s*[\[{"]')
# A JSON string. The last one has no end where a tracer has cut the text.
_STRING = re.compile(r'"((?:[^"\\]++|\\.)*+)("?)', re.DOTALL)
_DEEPEST = 3


def unescaped(text: str, depth: int = _DEEPEST) -> str:
    """JSON with its letters in place of their \\u escapes, also in JSON that one of its strings holds."""
    if not depth or "\\u" not in text or not _OPENS_JSON.match(text):
        return text

    def rewritten(string: re.Match[str]) -> str:
        if "\\u" not in string[1]:
            return string[0]
        try:
            value = unescaped(json.loads(f'"{string[1]}"', strict=False), depth - 1)
        except ValueError:
            return string[0]
        # What cannot be seen is better left as an escape.
        letters = json.dumps(value, ensure_ascii=False)[:-1]
        return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in letters) + string[2]

    return _STRING.sub(rewritten, text)


def holds(text: str, sought: str | None) -> bool:
    return bool(sought and sought.strip() and _pattern(sought).search(text))


def highlighted(text: str, sought: str | None) -> Markup:
    pieces = _pattern(sought).split(text) if sought and sought.strip() else [text]
    return Markup().join(Markup("<mark>%s</mark>") % each if n % 2 else escape(each) for n, each in enumerate(pieces))


def _pattern(sought: str) -> re.Pattern[str]:
    words = r"\s+".join(map(re.escape, sought[:200].split()))
    return re.compile(f"({words})", re.IGNORECASE)


FILTERS = {each.__name__: each for each in (unescaped, holds, highlighted)}
