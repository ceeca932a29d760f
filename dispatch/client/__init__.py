"""`Client`: the one way in for pages, the API, the socket, commands and your own code."""

from dispatch.client.deciding import Deciding
from dispatch.client.reading import Reading
from dispatch.client.steering import Steering
from dispatch.errors import (
    Conflict,
    Forbidden,
    Invalid,
    NoetaError,
    NotFound,
    NoWorker,
    WaitTimeout,
)

__all__ = [
    "Client",
    "Conflict",
    "Forbidden",
    "Invalid",
    "NoWorker",
    "NoetaError",
    "NotFound",
    "WaitTimeout",
]


class Client(Reading, Steering, Deciding):
    """Acts as one user, with that user's permissions. Writes join the caller's transaction."""
