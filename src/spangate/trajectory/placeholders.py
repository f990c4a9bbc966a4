"""What tracers write in place of content that they do not record. It is read as not recorded."""

import polars as pl

_WORD = "(elided|redacted|hidden|omitted|masked|filtered|scrubbed|not specified|not serializable|not captured)"
# spangate's own pseudonyms, such as [redacted:9f3a...], stand for one value each and must not match.
_PLACEHOLDER = (
    rf"^((?i:<(content )?{_WORD}>|\[(content )?{_WORD}\]|__{_WORD}__)"
    r"|REDACTED|redacted-by-litellm|\[Scrubbed due to '[^']*'\]|\(no content\))$"
)
_LONGEST = 60


def without(spans: pl.DataFrame) -> pl.DataFrame:
    """NULL for each fact that is a placeholder. Messages lose such texts, and keep their calls and responses."""
    for name in ("arguments", "result", "call_id", "raw_response"):
        if name in spans.columns and _any_in(spans[name]):
            spans = spans.with_columns(_blanked(pl.col(name)))
    for name in ("input", "output"):
        if name in spans.columns and _any_in(spans[name].explode().struct.field("text")):
            part, text = pl.element(), pl.element().struct.field("text")
            is_blank = (part.struct.field("kind") == "text") & text.str.contains(_PLACEHOLDER)
            kept = pl.col(name).list.filter(~is_blank.fill_null(False))
            kept = kept.list.eval(part.struct.with_fields(_blanked(pl.field("text"))))
            spans = spans.with_columns(pl.when(kept.list.len() > 0).then(kept).alias(name))
    return spans


def _any_in(texts: pl.Series) -> bool:
    return texts.filter(texts.str.len_bytes() <= _LONGEST).str.contains(_PLACEHOLDER).any()


def _blanked(text: pl.Expr) -> pl.Expr:
    return pl.when(~text.str.contains(_PLACEHOLDER)).then(text)
