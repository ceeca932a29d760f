"""Files that the browser saves, and never runs as a page of this site."""

import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import IO

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

CSV = "text/csv; charset=utf-8"
BYTES = "application/octet-stream"
_CHUNK_BYTES = 2**20


def download(
    request: HttpRequest, chunks: Iterable[bytes], name: str, content_type: str = BYTES
) -> StreamingHttpResponse:
    """The file is finished before it is sent, so a fault raises here and cuts no download short."""
    file = tempfile.SpooledTemporaryFile(_CHUNK_BYTES)  # noqa: SIM115 (its reader closes it)
    try:
        for chunk in chunks:
            file.write(chunk)
    except BaseException:
        file.close()
        raise
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": content_disposition_header(True, name),
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "X-Content-Type-Options": "nosniff",
    }
    file.seek(0)
    # Django would read the other kind of iterator into memory whole.
    body = _read_async(file) if isinstance(request, ASGIRequest) else _read(file)
    return StreamingHttpResponse(body, content_type, headers=headers)


def _read(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


async def _read_async(file: IO[bytes]) -> AsyncIterator[bytes]:
    with file:
        while chunk := await sync_to_async(file.read)(_CHUNK_BYTES):
            yield chunk
