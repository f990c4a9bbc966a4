"""Published prices, from the list that ships in genai-prices. Its updater is never started."""

import re
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, TieredPrices

# These run a model on the user's own machines, where a vendor's price for the same weights does not apply.
_LOCAL = re.compile(r"(?i)ollama|vllm|llama[._-]?cpp|lm[_-]?studio|\blocal")
_MOST_NAME = 200


class Rates(NamedTuple):
    """US dollars for a million tokens, in calls with more than `above` input tokens, and for each call."""

    above: float
    input: float
    cache_read: float
    cache_write: float
    output: float
    call: float = 0


def rates_of(model: str, provider: str | None, moment: datetime) -> tuple[Rates, ...]:
    """The lowest tier first. Empty for a model that is not listed, or is not priced by its tokens."""
    if len(model) > _MOST_NAME or (found := _find(model, provider)) is None:
        return ()
    price = found.get_prices(moment)
    given = [price.input_mtok, price.cache_read_mtok, price.cache_write_mtok, price.output_mtok]
    if price.input_mtok is None and price.output_mtok is None:
        return ()
    # Without a price of their own, cached tokens cost what any input does.
    given[1:3] = [price.input_mtok if each is None else each for each in given[1:3]]
    starts = sorted({-1, *(tier.start for each in given for tier in getattr(each, "tiers", ()))})
    call = _at(price.requests_kcount, -1) / 1000
    return tuple(Rates._make([start, *(_at(each, start) for each in given), call]) for start in starts)


@lru_cache(maxsize=1024)
def _find(model: str, provider: str | None) -> "ModelInfo | None":
    """Tracers write `gcp.gemini` or `openai.chat` for a provider, and gateways put it before the model."""
    # Late, since reading the list takes a third of a second.
    from genai_prices.data_snapshot import get_snapshot

    prefix, _, rest = model.partition("/")
    if _LOCAL.search(f"{provider} {prefix if rest else ''}"):
        return None
    named = [provider, *provider.split(".")[::-1]] if provider else []
    bare = model.rpartition("/")[2]
    options = [*([(prefix, rest)] if rest else []), *((each, model) for each in named), (None, bare)]
    for provider_id, reference in options:
        try:
            return get_snapshot().find_provider_model(reference, None, provider_id, None)[1]
        except LookupError:
            continue
    return None


def _at(price: "Decimal | TieredPrices | None", above: float) -> float:
    if price is None or isinstance(price, Decimal):
        return float(price or 0)
    return float(next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base))
