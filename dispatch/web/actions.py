"""Steering a task, and fetching its files."""

import io
import mimetypes
from uuid import UUID

from django.http import FileResponse, HttpRequest, HttpResponse
from django.urls import reverse

from dispatch.attachments import safe_name
from dispatch.client import Client, Conflict, Invalid, NoetaError, NotFound
from dispatch.web import shell, task, text
from dispatch.web.forms import PositionForm, cleaned, key_of, typed

# A browser runs nothing in these, so they can be shown as thumbnails.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


@shell.view("POST")
def steer(request: HttpRequest, client: Client, task_id: UUID) -> HttpResponse:
    try:
        shown = _steer(request, client, str(task_id))
    except NotFound:
        raise
    except NoetaError as error:
        return task.show_conversation(request, client, task_id, error)
    return shell.done(request, reverse("noeta:task", args=[shown]))


def _steer(request: HttpRequest, client: Client, task_id: str) -> str:
    """Returns the task to show next."""
    client.task(task_id)
    seq = cleaned(PositionForm(request.POST))["seq"]
    match request.POST.get("verb"):
        case "send":
            files = request.FILES.getlist("files")
            client.send(task_id, typed(request, "text"), files, key_of(request))
        case "interrupt":
            client.interrupt(task_id)
        case "cancel":
            client.cancel(task_id)
        case "resume":
            if client.resume(task_id) == "suspended_without_wake_event":
                raise Conflict("The task is waiting, not stopped, so there is nothing to resume.")
        case "rewind":
            client.rewind(task_id, seq)
        case "fork":
            return client.fork(task_id, seq)
        case _:
            raise Invalid("verb", "The verb is send, interrupt, cancel, resume, rewind or fork.")
    return task_id


@shell.view("POST")
def preview(request: HttpRequest, client: Client, task_id: UUID) -> HttpResponse:
    """Renders the draft of a reply as the finished reply will be."""
    client.task(task_id)
    draft = typed(request, "text")
    if len(draft) > text.MAX_SHOWN_CHARS:
        raise Invalid("text", f"The text may have at most {text.MAX_SHOWN_CHARS} characters.")
    return HttpResponse(text.markdown(draft), "text/plain; charset=utf-8")


@shell.view("GET")
def download(request: HttpRequest, client: Client, task_id: UUID, hash: str) -> FileResponse:
    name = safe_name(request.GET.get("name", ""))
    kind = mimetypes.guess_type(name)[0]
    return FileResponse(
        io.BytesIO(client.content(task_id, hash)),
        as_attachment=True,
        filename=name,
        content_type=kind if kind in _IMAGES else "application/octet-stream",
        headers={
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "default-src 'none'; sandbox",
        },
    )


@shell.view("GET")
def socket(request: HttpRequest, client: Client, task_id: UUID) -> HttpResponse:
    """Reached only where no ASGI server has taken the request as a socket."""
    client.task(task_id)
    return HttpResponse("This address is a WebSocket.", "text/plain", 426)
