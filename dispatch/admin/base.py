"""What the audit pages share: one permission, and no way to write."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib import admin
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.db import transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_safe

from dispatch.client.access import AUDIT
from ledger import db, log

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin

View = Callable[..., HttpResponseBase]


class AuditAdmin(ModelAdmin):
    """Has only the routes that it declares, so Django's editing views do not exist here."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm(AUDIT)

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def get_urls(self) -> list[URLPattern]:
        return [self.route("", self.overview, "changelist")]

    def overview(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    def route(self, pattern: str, view: View, name: str) -> URLPattern:
        @require_safe
        def guarded(request: HttpRequest, **captured: Any) -> Any:
            if not self.has_view_permission(request):
                raise PermissionDenied
            request.current_app = self.admin_site.name
            try:
                return view(request, **captured)
            except BadRequest as error:
                return self.render(request, "invalid", 400, title="Check the address", fault=error)

        # On SQLite a transaction takes the only write lock, which would stall every worker.
        page = transaction.non_atomic_requests(db.alias())(self.admin_site.admin_view(guarded))
        return path(pattern, page, name=f"{self.opts.app_label}_{self.opts.model_name}_{name}")

    def refuse(self, request: HttpRequest, fault: object, **context: Any) -> HttpResponse:
        return self.render(
            request, "refused", 409, title="This cannot be read", fault=fault, **context
        )

    def render(
        self, request: HttpRequest, template: str, status: int = 200, **context: Any
    ) -> TemplateResponse:
        title = str(self.opts.verbose_name_plural).capitalize()
        shared = self.admin_site.each_context(request) | {"opts": self.opts, "title": title}
        return TemplateResponse(
            request, f"admin/noeta/{template}.html", shared | context, status=status
        )


def number(request: HttpRequest, name: str) -> int | None:
    """A seq or a position from the query string."""
    field = forms.IntegerField(required=False, min_value=0, max_value=log.LAST_SEQ)
    try:
        value: int | None = field.clean(request.GET.get(name))
    except ValidationError as error:
        raise BadRequest(f"{name}: {error.messages[0]}") from None
    return value
