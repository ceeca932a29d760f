"""Checking the files that people attach, and deciding what the model is shown of each."""

import io
import time
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PureWindowsPath
from typing import IO, Any

from dispatch import conf
from dispatch.errors import Invalid
from ledger.canonical import clean_text
from ledger.messages import Attachment, ContentRef
from ledger.request import BYTES_PER_TOKEN, head_of

Upload = tuple[str, bytes | str] | Path | IO[Any]

TEXT, PDF = "text/plain", "application/pdf"
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
# The strictest of the vendors' limits, so that no provider rejects what was accepted here.
MAX_IMAGE_BYTES = 3_750_000
MAX_IMAGE_PIXELS = 8000
_MAX_SHOWN_PAGES = 100
# Base64 adds a third, and Anthropic takes 32 MB in a request.
_MAX_SHOWN_BYTES = 22_000_000
# Pages can share compressed content, so a PDF's size says nothing about the work that it holds.
_PDF_SECONDS = 30.0
_MAX_PDF_CHARS = 20_000_000
_TOKENS_PER_IMAGE = 1600
_TOKENS_PER_PAGE = 2500


def safe_name(name: str) -> str:
    """The last part of a path, with accents composed as people type them."""
    name = unicodedata.normalize("NFC", PureWindowsPath(clean_text(name)).name)
    return "".join(filter(str.isprintable, name)).strip()[-200:] or "file"


class TooMuchText(Exception):
    """A PDF's text would take too much time or memory to extract."""


def text_of(data: bytes, media_type: str) -> str:
    return _pdf_text(data) if media_type == PDF else data.decode()


# `read` asks again for each page that it shows.
@lru_cache(maxsize=4)
def _pdf_text(data: bytes) -> str:
    deadline = time.thread_time() + _PDF_SECONDS
    size = 0

    def check(text: str = "", *_: object) -> None:
        nonlocal size
        size += len(text)
        if size > _MAX_PDF_CHARS or time.thread_time() > deadline:
            raise TooMuchText

    pages = []
    for page in _open_pdf(data).pages:
        check()
        pages.append(
            page.extract_text(visitor_text=check, visitor_operand_before=lambda *_: check())
        )
    return clean_text("\n\n".join(pages))


def excerpt_of(text: str, name: str, size: int, reader: str = "read") -> str:
    """`text` if it fits in `size` bytes, or else its start and a note on how to get the rest."""
    if len(text) <= size and len(text.encode()) <= size:
        return text
    shown = head_of(text, max(size - 140 - len(name), 0))
    return (
        f"{shown}\n[Excerpt: {len(shown)} of {len(text)} characters. "
        f'Go on with {reader}(name="{name}", offset={len(shown)}).]'
    )


def read_uploads(uploads: Iterable[Upload]) -> list[tuple[str, bytes]]:
    """Each file's name, made unique, and its bytes."""
    limits = conf.settings()
    files: dict[str, bytes] = {}
    for upload in uploads:
        if len(files) == limits.max_files:
            raise Invalid("files", f"Attach at most {limits.max_files} files.", "too_large")
        name, data = _read(upload, limits.max_file_bytes + 1)
        if len(data) > limits.max_file_bytes:
            raise Invalid("files", f"{name} is over {limits.max_file_bytes} bytes.", "too_large")
        path, copy = PureWindowsPath(name), 1
        while name in files:
            copy += 1
            name = f"{path.stem} ({copy}){path.suffix}"
        files[name] = data
    return list(files.items())


def _read(upload: Upload, limit: int) -> tuple[str, bytes]:
    if isinstance(upload, Path):
        with upload.open("rb") as file:
            return _read(file, limit)
    if isinstance(upload, tuple):
        name, data = upload
    elif hasattr(upload, "read"):
        name, data = str(getattr(upload, "name", "")), upload.read(limit)
    else:
        raise Invalid("files", "A file is a Path, an open file or a (name, bytes) pair.")
    return safe_name(name), clean_text(data).encode() if isinstance(data, str) else data


def attach(
    files: list[tuple[str, bytes]], room_tokens: int
) -> tuple[tuple[Attachment, ...], dict[ContentRef, bytes]]:
    """The attachments, which together show the model about `room_tokens`, and their blobs."""
    described = [_describe(name, data, room_tokens // len(files)) for name, data in files]
    if sum(len(data) for file, data in described if file.excerpt is None) > _MAX_SHOWN_BYTES:
        problem = f"One message's images and PDFs may have {_MAX_SHOWN_BYTES} bytes together."
        raise Invalid("files", problem, "too_large")
    return tuple(file for file, _ in described), {file.ref: data for file, data in described}


def _describe(name: str, data: bytes, room_tokens: int) -> tuple[Attachment, bytes]:
    if data.startswith(b"%PDF-"):
        return _describe_pdf(name, data, room_tokens), data
    if media_type := _image_type(name, data):
        return Attachment(name, ContentRef.of(data, media_type), tokens=_TOKENS_PER_IMAGE), data
    advice = "Attach an image, a PDF, or text saved as UTF-8."
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        found = f"line {line} has the byte 0x{error.object[error.start]:02X}"
        raise Invalid(
            "files", f"{name} is not UTF-8 text: {found}. {advice}", "unreadable"
        ) from None
    if "\0" in text:
        raise Invalid(
            "files", f"{name} holds NUL bytes, so is not UTF-8 text. {advice}", "unreadable"
        )
    data = text.encode()
    excerpt = excerpt_of(text, name, room_tokens * BYTES_PER_TOKEN)
    return Attachment(name, ContentRef.of(data, TEXT), excerpt), data


def _open_pdf(data: bytes) -> Any:
    from pypdf import PdfReader

    return PdfReader(io.BytesIO(data))


def _describe_pdf(name: str, data: bytes, room_tokens: int) -> Attachment:
    ref = ContentRef.of(data, PDF)
    try:
        pdf = _open_pdf(data)
        pages = len(pdf.pages)
        if not pages:
            raise ValueError
        # Vendors refuse an encrypted PDF, even one that opens with no password.
        showable = pages <= _MAX_SHOWN_PAGES and not pdf.is_encrypted
        if showable and pages * _TOKENS_PER_PAGE <= room_tokens:
            return Attachment(name, ref, tokens=pages * _TOKENS_PER_PAGE)
        text = text_of(data, PDF)
    except TooMuchText:
        raise Invalid("files", f"{name} holds too much to read. Split it.", "too_large") from None
    except Exception:  # pypdf raises many kinds on a malformed file
        raise Invalid(
            "files", f"{name} is a damaged or password-protected PDF.", "unreadable"
        ) from None
    if not text.strip():
        raise Invalid(
            "files", f"{name} has no text, and is too long to show or is encrypted.", "too_large"
        )
    return Attachment(name, ref, excerpt_of(text, name, room_tokens * BYTES_PER_TOKEN))


def _image_type(name: str, data: bytes) -> str | None:
    from PIL import Image, UnidentifiedImageError

    limit = (
        f"{name}: an image may have {MAX_IMAGE_BYTES} bytes and {MAX_IMAGE_PIXELS} pixels a side."
    )
    try:
        with Image.open(io.BytesIO(data), formats=_IMAGE_FORMATS) as image:
            if len(data) > MAX_IMAGE_BYTES or max(image.size) > MAX_IMAGE_PIXELS:
                raise Invalid("files", limit, "too_large")
            image.load()
            # Phones save JPEGs with a second picture inside, which Pillow calls MPO.
            return Image.MIME["JPEG" if image.format == "MPO" else image.format or ""]
    except Invalid:
        raise
    except UnidentifiedImageError:
        return None
    except Image.DecompressionBombError:
        raise Invalid("files", limit, "too_large") from None
    except (OSError, SyntaxError, ValueError):
        raise Invalid("files", f"{name} is a damaged image.", "unreadable") from None
