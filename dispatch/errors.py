"""What `Client` raises. Each error's `code` is stable, and the API sends it."""

from django.core.exceptions import ObjectDoesNotExist, PermissionDenied


class NoetaError(Exception):
    code = "error"

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class NotFound(NoetaError, ObjectDoesNotExist):
    """It does not exist, or this user may not know that it does."""

    code = "not_found"


class Forbidden(NoetaError, PermissionDenied):
    code = "forbidden"


class Conflict(NoetaError):
    """The task or ask is no longer in a state that allows this."""

    code = "conflict"


class Invalid(NoetaError, ValueError):
    code = "invalid"

    def __init__(self, field: str, message: str, code: str | None = None) -> None:
        super().__init__(message, code)
        self.field = field


class WaitTimeout(NoetaError, TimeoutError):
    code = "timeout"


class NoWorker(WaitTimeout):
    code = "no_worker"
