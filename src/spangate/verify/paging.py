"""Finding an HTTP API's next page. A row on a page that nobody read could be the second refund."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import httpx

from spangate.contract.checks import Http, Pages
from spangate.verify.source import Row, SourceError

# Names in an answer's envelope, in lower case and without punctuation.
_HAS_MORE = re.compile(r"(has|is)?(more|next)(pages?|results|items)?|(is)?truncated")
_NEXT = re.compile(r"(odata)?next(page|records)?(url|uri|link|cursor|token|offset|key)?|continuation(token)?")
_IS_LAST = re.compile(r"islast(page)?|lastpage")
_PAGES = re.compile(r"(total|num)pages|pagecount|lastpage")
_TOTAL = re.compile(r"total(count|items|results|records|elements|entries|size)")


def at(document: Any, path: str) -> Any:
    """Raises KeyError if the path leads nowhere. A key such as `@odata.nextLink` may itself hold dots."""
    if not isinstance(document, dict):
        raise KeyError(path)
    first, _, rest = path.partition(".")
    return document[path] if path in document or not rest else at(document[first], rest)


def following(
    source: Http, response: httpx.Response, answer: Any, page: Sequence[Row], rows_read: int
) -> httpx.URL | None:
    """The address of the page after this one, or None if this is the last."""
    is_listed = source.items and isinstance(at(answer, source.items), list)
    envelope = [*_envelope(answer)] if is_listed else []
    flags = [value for name, value in envelope if _HAS_MORE.fullmatch(name) and isinstance(value, bool)]
    flags += [not value for name, value in envelope if _IS_LAST.fullmatch(name) and isinstance(value, bool)]
    if (total := response.headers.get("x-total-count", "")).isdecimal():
        envelope.append(("totalcount", int(total[:18])))
    if not source.pages and rows_read == len(page):
        envelope += [("next", value > 1) for name, value in envelope if _PAGES.fullmatch(name) and type(value) is int]
    url = None
    if source.pages and (any(flags) or not flags):
        url = _as_configured(source.pages, response.url, answer, page)
        if page and "next" in response.links:
            envelope.append(("next", True))
    elif "next" in response.links:
        url = response.url.join(response.links["next"]["url"])
    if url is None and (any(flags) or (not flags and _promises_more(envelope, rows_read))):
        fix = "pages does not lead to them" if source.pages else "say how to ask for them under pages"
        raise SourceError(f"the answer has further pages; {fix}")
    # The check's headers, which may hold a key, go only to the address in the contract.
    if url and (url.scheme, url.netloc) != (response.url.scheme, response.url.netloc):
        raise SourceError("the next page is on another host, port or scheme, where it is not followed")
    return url


def _as_configured(pages: Pages, url: httpx.URL, answer: Any, page: Sequence[Row]) -> httpx.URL | None:
    if pages.next:
        try:
            cursor = at(answer, pages.next)
        except KeyError:
            return None
    elif not page:
        return None
    elif pages.after:
        if (cursor := page[-1].get(pages.after)) is None:
            raise SourceError(f"the last row has no {pages.after!r} to ask for the next page with")
    else:
        cursor = int(url.params[pages.parameter or ""]) + (len(page) if pages.count == "rows" else 1)
    if cursor in (None, "") or cursor is False:
        return None
    return url.copy_set_param(pages.parameter, str(cursor)) if pages.parameter else url.join(str(cursor))


def _envelope(answer: Any) -> Iterator[tuple[str, Any]]:
    """The fields around the rows, with those of objects such as `links` or `meta.pagination`."""
    objects = [answer]
    while objects:
        for name, value in objects.pop().items():
            yield re.sub(r"[^a-z]", "", name.lower()), value
            if isinstance(value, dict):
                objects.append(value)


def _promises_more(envelope: list[tuple[str, Any]], rows_read: int) -> bool:
    return any(
        (_NEXT.fullmatch(name) and value) or (_TOTAL.fullmatch(name) and type(value) is int and value > rows_read)
        for name, value in envelope
    )
