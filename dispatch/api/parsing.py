"""From a request's bytes to a checked `Input`."""

from collections.abc import Mapping
from typing import IO, Any, NewType, TypeVar

import msgspec
from django.core.files.uploadedfile import UploadedFile
from django.utils.datastructures import MultiValueDict
from rest_framework import parsers
from rest_framework.request import Request

from dispatch import conf
from dispatch.api.shapes import Input
from dispatch.errors import Invalid
from ledger.canonical import parse_json

InputT = TypeVar("InputT", bound=Input)
Uploads = NewType("Uploads", list["UploadedFile[Any]"])

# An escaped surrogate pair, which is how many encoders write an emoji.
_MAX_BYTES_PER_CHAR = 12


def max_json_bytes() -> int:
    return conf.settings().max_text_chars * _MAX_BYTES_PER_CHAR + 2**16


def _refuse_over(limit: int, context: Any) -> None:
    """By the declared length, so that none of a body that is too large is read."""
    if int(context["request"].META["CONTENT_LENGTH"]) > limit:
        raise Invalid("body", f"The body may have at most {limit} bytes.", "too_large")


class JsonParser(parsers.BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        _refuse_over(max_json_bytes(), parser_context)
        try:
            value = parse_json(stream.read(max_json_bytes()).decode("utf-8-sig"))
        except ValueError as error:
            raise Invalid("body", f"The body is not valid JSON: {error}.", "malformed") from None
        if not isinstance(value, dict):
            raise Invalid("body", "The body must be a JSON object.", "malformed")
        return value


class MultipartParser(parsers.MultiPartParser):
    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        limits = conf.settings()
        _refuse_over(limits.max_files * limits.max_file_bytes + max_json_bytes(), parser_context)
        return super().parse(stream, media_type, parser_context)


def read_body(request: Request, shape: type[InputT], with_files: bool) -> InputT:
    if "Transfer-Encoding" in request.headers and not request.META.get("CONTENT_LENGTH"):
        # DRF would read it as empty, and an edited approval would pass unedited.
        raise Invalid("body", "Send the body with a Content-Length.", "length_required")
    given: Any = request.data
    if with_files and isinstance(given, MultiValueDict):
        if "files" in request.POST:
            raise Invalid("files", "Send each of the files as a file part, with a name.")
        given = MultiValueDict({name: got for name, got in given.lists() if name != "files"})
    return read(given, shape)


def read(given: Mapping[str, Any], shape: type[InputT]) -> InputT:
    """Field by field, so that an error names its field. Forms and queries hold only text."""
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    is_text = isinstance(given, MultiValueDict)
    values = {}
    for name, value in given.items():
        if name not in fields:
            known = ", ".join(fields) or "none"
            raise Invalid(name[:100], f"There is no such field. Known: {known}.", "unknown_field")
        if isinstance(given, MultiValueDict) and len(given.getlist(name)) > 1:
            raise Invalid(name, f"Give {name} only once.")
        try:
            values[name] = msgspec.convert(value, fields[name].type, strict=not is_text)
        except msgspec.ValidationError as error:
            raise Invalid(name, f"The {name} is not valid: {str(error)[:200]}.") from None
    for name, field in fields.items():
        if field.required and name not in values:
            raise Invalid(name, f"The {name} is missing.", "required")
    return shape(**values)
