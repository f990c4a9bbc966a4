"""What tracers write in place of content that they do not record. It is read as not recorded."""

from functools import cache

import polars as pl

from spangate.trajectory import frames

_WORD = "(elided|redacted|hidden|omitted|masked|filtered|scrubbed|not specified|not serializable|not captured)"
# spangate's own pseudonyms, such as [redacted:9f3a...], stand for one value each and must not match.
_PLACEHOLDER = (
    rf"^((?i:<(content )?{_WORD}>|\[(content )?{_WORD}\]|__{_WORD}__)"
    r"|REDACTED|redacted-by-litellm|\[Scrubbed due to '[^']*'\]|\(no content\))$"
)
_LONGEST = 60
_MESSAGES = ("input", "output")
_FACTS = ("arguments", "result", "call_id", "raw_response", *_MESSAGES)


def without(spans: pl.DataFrame) -> pl.DataFrame:
    """NULL for each fact that is a placeholder. Messages lose such texts, and keep their calls and responses."""
    names = tuple(name for name in _FACTS if name in spans.columns and frames.has_values(spans[name]))
    found = spans.select(_any_in(names)).row(0, named=True) if names else {}
    for name in (name for name in names if found[name]):
        if name not in _MESSAGES:
            spans = spans.with_columns(_blanked(pl.col(name)))
            continue
        part, text = pl.element(), pl.element().struct.field("text")
        is_blank = (part.struct.field("kind") == "text") & text.str.contains(_PLACEHOLDER)
        kept = pl.col(name).list.filter(~is_blank.fill_null(False))
        kept = kept.list.eval(part.struct.with_fields(_blanked(pl.field("text"))))
        spans = spans.with_columns(pl.when(kept.list.len() > 0).then(kept).alias(name))
    return spans


@cache
def _any_in(names: tuple[str, ...]) -> list[pl.Expr]:
    found = []
    for name in names:
        texts = pl.col(name).explode().struct.field("text") if name in _MESSAGES else pl.col(name)
        found.append(texts.filter(texts.str.len_bytes() <= _LONGEST).str.contains(_PLACEHOLDER).any().alias(name))
    return found


def _blanked(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.str.contains(_PLACEHOLDER)).then(text)
