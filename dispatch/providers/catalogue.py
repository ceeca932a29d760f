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

# The catalogue has no limits for input or output alone, and gives the chat variants the window of
# their namesakes. These windows keep both within bounds at the default size of a reply.
_CHAT_VARIANT = re.compile(r"gpt-5[.\d]*-chat")
_CHAT_WINDOW = 128_000
_OPENAI_WINDOWS: dict[int | None, int] = {400_000: 272_000 + 32_000}
_OUTPUT_LIMITS = dict.fromkeys(("gpt-4-turbo", "gpt-4-vision-preview", "gpt-4o-2024-05-13"), 4096)


@dataclass(frozen=True)
class Listing:
    _model: str
    _found: "PriceCalculation"

    @property
    def vendor(self) -> str:
        return self._found.provider.id

    @property
    def context_window(self) -> int | None:
        listed = self._found.model.context_window
        if _CHAT_VARIANT.match(self._model):
            return _CHAT_WINDOW
        return _OPENAI_WINDOWS.get(listed, listed) if "gpt-5" in self._model else listed

    @property
    def output_limit(self) -> int | None:
        return _OUTPUT_LIMITS.get(self._found.model.id)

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
        return Listing(model, calc_price(Usage(), model, provider_api_url=url))
    with suppress(LookupError):
        found = calc_price(Usage(), model, provider_id=vendor)
        exact = _RELEASE.sub("", model) == _RELEASE.sub("", found.model.id)
        if exact and not model.startswith(_OPEN_WEIGHTS):
            return Listing(model, found)
    return None
