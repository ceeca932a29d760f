"""Windows and prices, from the data that ships with genai-prices."""

import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING

from ledger.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_RELEASE = re.compile(r"-(?:\d{8}|\d{4}-\d\d-\d\d|latest)$")
# Anyone may host these, at any price and with any window.
_OPEN_WEIGHTS = "gpt-oss"


@dataclass(frozen=True)
class Listing:
    _found: "PriceCalculation"

    @property
    def vendor(self) -> str:
        return self._found.provider.id

    @property
    def context_window(self) -> int | None:
        return self._found.model.context_window

    def cost(self, usage: Usage) -> Decimal:
        import genai_prices

        tokens = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
        )
        return self._found.model.calc_price(tokens, self._found.provider).total_price


@cache
def find_listing(model: str, url: str, vendor: str) -> Listing | None:
    """The model as the server at `url` sells it.

    An unknown server counts as a gateway to `vendor` only for an exact name of that vendor's:
    the catalogue's own matching is loose enough to take a local fine-tune for the original.
    """
    from genai_prices import Usage, calc_price

    with suppress(LookupError):
        return Listing(calc_price(Usage(), model, provider_api_url=url))
    with suppress(LookupError):
        found = calc_price(Usage(), model, provider_id=vendor)
        exact = _RELEASE.sub("", model) == _RELEASE.sub("", found.model.id)
        if exact and not model.startswith(_OPEN_WEIGHTS):
            return Listing(found)
    return None
