"""From an agent's `model=` to a provider object."""

import functools
from collections.abc import Callable
from typing import Any

from django.utils.module_loading import import_string

from dispatch import conf
from dispatch.providers.base import Provider, ProviderError

_ADAPTERS = {
    "anthropic": "dispatch.providers.anthropic.Anthropic",
    "openai": "dispatch.providers.openai_responses.OpenAIResponses",
    "openai-chat": "dispatch.providers.openai_chat.OpenAIChat",
}

# `dispatch.testing` puts functions here that swap or refuse providers.
interceptors: list[Callable[[Any], Any]] = []


def resolve(model: Any) -> Provider:
    """Raises ProviderError."""
    if isinstance(model, str):
        model = conf.settings().models.get(model, model)
    for intercept in reversed(interceptors):
        model = intercept(model)
    return model if isinstance(model, Provider) else _named(str(model))


@functools.cache
def _named(model: str) -> Provider:
    adapter, _, name = model.partition(":")
    if adapter not in _ADAPTERS or not name:
        forms = ", ".join(f'"{prefix}:NAME"' for prefix in _ADAPTERS)
        problem = (
            f'No model is set. Set NOETA["MODELS"]["default"] to one of {forms}.'
            if model == "default"
            else f'The model "{model}" is not an alias in NOETA["MODELS"], nor one of {forms}.'
        )
        raise ProviderError("not_configured", problem)
    provider: Provider = import_string(_ADAPTERS[adapter])(name)
    return provider
