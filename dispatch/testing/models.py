"""Standing between agents and their real models."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

from dispatch.providers import registry
from dispatch.providers.base import Provider
from dispatch.testing.scripted import ScriptedModel
from ledger.request import Request


class LiveModelCall(BaseException):
    """Not an Exception, which the Engine would turn into a stopped task and a test could miss."""


@contextmanager
def _intercepting(swap: Callable[[Any], Any]) -> Iterator[None]:
    registry.interceptors.append(swap)
    try:
        yield
    finally:
        registry.interceptors.remove(swap)


def use_model(model: Provider) -> AbstractContextManager[None]:
    """Give every agent this model, whichever it names."""
    return _intercepting(lambda _: model)


def block_live_models() -> AbstractContextManager[None]:
    """Make `run_until_idle` raise LiveModelCall before any model but a ScriptedModel is called."""

    def swap(model: Any) -> Provider:
        def refuse(request: Request) -> NoReturn:
            raise LiveModelCall(
                f"A test was about to call the model {getattr(model, 'name', model)}. "
                "Script its replies with use_model(ScriptedModel([...]))."
            )

        return model if isinstance(model, ScriptedModel) else ScriptedModel(refuse)

    return _intercepting(swap)
