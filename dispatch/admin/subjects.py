"""Listing an object's tasks on its own admin page."""

from typing import TYPE_CHECKING, Any

from django.http import HttpRequest
from django.template.response import TemplateResponse

from dispatch.client import Client
from dispatch.client.access import AUDIT
from dispatch.models import Task
from dispatch.subjects import tasks_about

if TYPE_CHECKING:
    from dispatch.admin.base import ModelAdmin as _Base
else:
    _Base = object

_LISTED = 20


class SubjectTasksMixin(_Base):
    """Put it before ModelAdmin. It lists the tasks about the object that the user may see."""

    def render_change_form(
        self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        response = super().render_change_form(request, context, *args, **kwargs)
        subject = context.get("original")
        if subject is None or subject.pk is None or not isinstance(response, TemplateResponse):
            return response
        found = tasks_about(subject, Client(request.user)).filter(parent=None)
        tasks = list(found.prefetch_related("owner")[: _LISTED + 1])
        # Extending whichever template was chosen keeps a host's own change form.
        response.context_data = (response.context_data or {}) | {
            "noeta_change_form": response.resolve_template(response.template_name),
            "noeta_tasks": tasks[:_LISTED],
            "noeta_more": len(tasks) > _LISTED,
            "noeta_audit": request.user.has_perm(AUDIT) and self.admin_site.is_registered(Task),
        }
        response.template_name = "admin/noeta/subject.html"
        return response
