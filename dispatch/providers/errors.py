"""Vendors' errors in the neutral vocabulary."""

import math
import re
import time
from collections.abc import Iterable, Mapping

from django.utils.http import parse_http_date_safe

from dispatch.providers.base import ErrorKind, ProviderError
from ledger.canonical import clean_text

_MAX_DETAIL = 500

# An error inside a stream has no status of its own, only a name.
_STATUS_BY_NAME = {
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
}
_REFUSED = re.compile(r"invalid|image|policy|mismatch")
_NO_CREDIT = re.compile(
    r"insufficient_quota|billing_error|credit.balance|(?:spend|usage)_limit_(?:reached|exceeded)"
)
# Few servers give this a code, so their wording is all there is to go by.
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|(?:prompt|input) is too long"
    r"|maximum (?:context|prompt|model) length|exceed.{0,40}context (?:window|limit|size|length)"
    r"|input token count.{0,40}exceeds|reduce the length of the messages"
    r"|prompt has \d+ tokens.{0,40}at most"
    # Limits on a request's files, which compaction also cures.
    r"|many-image requests|too many images|maximum of \d+ PDF pages|at most [1-9]\d* image",
    re.I,
)
# Vendors also echo keys in part, with stars or dots for the rest.
_KEY_LIKE = re.compile(r"\b(?:sk-|gsk_|xai-|AIza)[\w*.-]{6,}")


def stream_ended() -> ProviderError:
    return ProviderError("unavailable", "The stream ended before the reply was complete.")


def vendor_error(
    body: object, status: int | None = None, retry_after: float | None = None
) -> ProviderError:
    """Classify an error response's body or, with no status, an error inside a stream."""
    error = body.get("error") or body if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {}
    message = str(fields.get("message") or fields.get("detail") or error or "no explanation")
    # OpenRouter's own message is only "Provider returned error".
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message += f": {metadata['raw']}"
    details = fields.get("details")
    cause = details.get("error_code") if isinstance(details, dict) else None
    names = [n for n in (cause, fields.get("code"), fields.get("type")) if n and isinstance(n, str)]
    label = " ".join([f"HTTP {status}" if status else "Stream error", *names[:1]])
    status = status or _status_of(fields, names)
    if status == 401:
        # The vendor's words are left out, since they often quote the key.
        return ProviderError("authentication", f"{label}: the API key is missing or was refused.")
    said = " ".join([*names, message])
    if status == 402 or _NO_CREDIT.search(said):
        return ProviderError("authentication", f"{label}: out of credit or quota. {message}")
    return ProviderError(_kind(status, said), f"{label}: {message}", retry_after)


def _status_of(fields: Mapping[str, object], names: list[str]) -> int:
    for number in (fields.get("status_code"), fields.get("code")):
        if isinstance(number, int) and 400 <= number < 600:
            return number
    for name in names:
        if name in _STATUS_BY_NAME:
            return _STATUS_BY_NAME[name]
    return 400 if _REFUSED.search(" ".join(names)) else 500


def _kind(status: int, said: str) -> ErrorKind:
    if status == 429:
        return "rate_limited"
    if status == 413 or _OVERFLOW.search(said):
        return "context_overflow"
    # Groq reports a model's malformed call as the request's fault, but another try may do better.
    if status >= 500 or status in (408, 409, 498, 499) or "tool_use_failed" in said:
        return "unavailable"
    if status == 403:
        return "authentication"
    return "model_not_found" if status == 404 else "invalid_request"


def parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers[name]) / per_second
        except (KeyError, ValueError):
            continue
        if 0 <= seconds < math.inf:
            return seconds
    moment = parse_http_date_safe(headers.get("retry-after", ""))
    return None if moment is None else max(moment - time.time(), 0)


def without_secrets(error: ProviderError, secrets: Iterable[str]) -> ProviderError:
    detail = error.detail
    for secret in secrets:
        detail = detail.replace(secret, "[hidden]")
    detail = clean_text(_KEY_LIKE.sub("[hidden]", detail)[:_MAX_DETAIL])
    return ProviderError(error.kind, detail, error.retry_after)
