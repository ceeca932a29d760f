"""The model behind the bundled site's "default" alias."""

import os

from dispatch.providers.base import Exchange, Price, Provider, ProviderError, Reply
from ledger.request import Request

MODEL_FOR_KEY = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-6",
    "ANTHROPIC_AUTH_TOKEN": "anthropic:claude-sonnet-5-6",
    "OPENAI_API_KEY": "openai:gpt-6.2-sol",
}
ADVICE = (
    "No model is set up. Set ANTHROPIC_API_KEY or OPENAI_API_KEY, or NOETA_MODEL for another "
    "server, and start Noeta again."
)


class NoModel(Provider):
    """Stops its task, which can be resumed once there is a key."""

    name = "none"
    price = Price(0, 0)

    def complete(self, request: Request, exchange: Exchange) -> Reply:
        raise ProviderError("not_configured", ADVICE)


def default_model() -> str | Provider:
    keyed = (model for key, model in MODEL_FOR_KEY.items() if os.environ.get(key, "").strip())
    return os.environ.get("NOETA_MODEL") or next(keyed, None) or NoModel()
