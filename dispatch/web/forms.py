"""What the pages accept. `Client` checks the meaning; these check only the form."""

import hashlib
from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import (
    BadRequest,
    RequestDataTooBig,
    SuspiciousOperation,
    TooManyFilesSent,
)
from django.db.models import Q
from django.http import HttpRequest, QueryDict
from django.http.multipartparser import MultiPartParserError
from django.template.defaultfilters import filesizeformat

from dispatch import clock, conf
from dispatch.client import Invalid
from dispatch.web.status import FILTERS
from ledger.log import LAST_SEQ

_AGES = {"1": "Past hour", "24": "Past day", "168": "Past week", "720": "Past 30 days"}


def _seq_field() -> forms.IntegerField:
    return forms.IntegerField(required=False, min_value=0, max_value=LAST_SEQ - 1000)


class PositionForm(forms.Form):
    """Places in a task's log."""

    after = _seq_field()
    before = _seq_field()
    seq = _seq_field()


class CursorForm(forms.Form):
    cursor = forms.UUIDField(required=False)
    decided = forms.UUIDField(required=False)


class FilterForm(forms.Form):
    q = forms.CharField(required=False, max_length=200)
    status = forms.ChoiceField(
        required=False, choices=[("", "Any status"), *((k, v[0]) for k, v in FILTERS.items())]
    )
    agent = forms.CharField(required=False, max_length=100)
    owner = forms.CharField(required=False, max_length=320)
    cost = forms.DecimalField(required=False, min_value=0, max_digits=15, decimal_places=6)
    age = forms.ChoiceField(required=False, choices=[("", "Any time"), *_AGES.items()])

    def condition(self) -> Q:
        """All but the owner, who may live in another database."""
        given, found = self.cleaned_data, Q()
        if given["q"]:
            found &= Q(goal__icontains=given["q"])
        if given["status"]:
            found &= FILTERS[given["status"]][1]
        if given["agent"]:
            found &= Q(agent=given["agent"])
        if given["cost"] is not None:
            found &= Q(cost__gte=given["cost"])
        if given["age"]:
            found &= Q(created_at__gte=clock.now() - timedelta(hours=int(given["age"])))
        return found


def read_form(request: HttpRequest) -> None:
    """Parses the body, so that whatever is wrong with it is told like any other refusal."""
    if refusal := _fault_in_body(request):
        # Whatever looked at the form next would parse it again.
        request.POST = QueryDict()
        raise Invalid("body", refusal)


def _fault_in_body(request: HttpRequest) -> str | None:
    limits = conf.settings()
    files, each = limits.max_files, limits.max_file_bytes
    text = settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 4 * limits.max_text_chars
    length = request.headers.get("Content-Length", "")
    # The text's share is doubled to leave room for the parts' headers.
    if length.isdecimal() and int(length) > files * each + 2 * text:
        return f"Attach at most {files} files of {filesizeformat(each)} each."
    try:
        request.POST  # noqa: B018
    except TooManyFilesSent:
        return f"Attach at most {files} files."
    except RequestDataTooBig:
        return f"The text is over {filesizeformat(text)}. Attach it as a file instead."
    except (BadRequest, MultiPartParserError, SuspiciousOperation) as error:
        return f"The form cannot be read: {error}"
    return None


def cleaned(form: forms.Form) -> dict[str, Any]:
    for field, errors in form.errors.items():
        raise Invalid(field, f"{field}: {errors[0]}")
    return form.cleaned_data


def typed(request: HttpRequest, field: str) -> str:
    """Browsers send a textarea's line breaks as CRLF."""
    return request.POST.get(field, "").replace("\r\n", "\n")


def key_of(request: HttpRequest) -> str | None:
    """Equal for a double click or a resent form, and different once the form has been changed."""
    if not request.POST.get("nonce"):
        return None
    fields = sorted(item for item in request.POST.lists() if item[0] != "csrfmiddlewaretoken")
    files = [(file.name, file.size) for file in request.FILES.getlist("files")]
    return hashlib.sha256(ascii((fields, files)).encode()).hexdigest()
