"""Every failure as one shape: a stable code, a message and the field at fault."""

import logging
import math
from typing import Any

from django.core import exceptions as django
from django.db import InterfaceError, OperationalError
from rest_framework import exceptions as drf
from rest_framework.response import Response

from dispatch import errors
from dispatch.api.shapes import Error
from ledger.errors import DamagedLog, NoSuchStream

DATABASE_AWAY = (OperationalError, InterfaceError)
KEY_HEADER = "Idempotency-Key"

logger = logging.getLogger("noeta.api")


def respond(error: Exception, context: Any) -> Response | None:
    """None leaves an unforeseen error to Django, and so to the host's error reports."""
    described = _describe(error)
    if described is None:
        return None
    response = Response(described[1], described[0])
    if response.status_code == 401:
        response["WWW-Authenticate"] = "Bearer"
    if wait := getattr(error, "wait", None):
        response["Retry-After"] = str(math.ceil(wait))
    return response


def _describe(error: Exception) -> tuple[int, Error] | None:
    match error:
        case errors.Invalid(field="key") if error.code != "unknown_field":
            return 400, Error(error.code, str(error), KEY_HEADER)
        case errors.Invalid():
            status = {"too_large": 413, "length_required": 411}.get(error.code, 400)
            return status, Error(error.code, str(error), error.field)
        case errors.NoetaError():
            status = {errors.Forbidden: 403, errors.NotFound: 404}.get(type(error), 409)
            return status, Error(error.code, str(error), None)
        case NoSuchStream():
            return 404, Error("not_found", "There is no such task.", None)
        case django.RequestDataTooBig() | django.TooManyFieldsSent():
            return 413, Error("too_large", f"{error} Long text can be sent as JSON.", "body")
        case django.TooManyFilesSent():
            return 413, Error("too_large", str(error), "files")
        case drf.ParseError() | django.SuspiciousMultipartForm():
            return 400, Error("malformed", str(error), "body")
        case drf.UnsupportedMediaType():
            message = "Send application/json, or multipart/form-data for files."
            return 415, Error("unsupported_media_type", message, "Content-Type")
        case drf.APIException():
            return error.status_code, Error(str(error.get_codes()), str(error), None)
        case DamagedLog():
            place = {"task_id": error.task_id, "seq": error.seq}
            logger.error("The log is damaged: %s", error, extra=place)
            return 500, Error("damaged_log", str(error), None)
        case _ if isinstance(error, DATABASE_AWAY):
            logger.error("The database did not answer", exc_info=error)
            return 503, Error("unavailable", "The database did not answer. Try again.", None)
    return None
