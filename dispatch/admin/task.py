"""The task list, and the pages of one task."""

import re
from contextlib import suppress
from typing import Any

import msgspec
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404
from django.urls import URLPattern

from dispatch.admin import trail
from dispatch.admin.base import View, number
from dispatch.admin.downloads import download
from dispatch.admin.filters import TaskFilters
from dispatch.admin.lists import ListAdmin
from dispatch.models import Task
from ledger import content, events, log
from ledger.audit import changes, entries
from ledger.audit.export import export_tree
from ledger.audit.wording import names_in
from ledger.canonical import to_canonical_bytes
from ledger.envelope import Envelope
from ledger.errors import DamagedLog, LedgerError
from ledger.fields import parse_id
from ledger.models import Link, Stream, Tombstone
from ledger.request import Request

_MESSAGES_PER_PAGE = 40
_MAX_LISTED = 50
_PREVIEW_BYTES = 50_000
_BLOB_HASH = re.compile(r'"hash":"([0-9a-f]{64})"')


class TaskAdmin(ListAdmin):
    template = "tasks"
    filters = TaskFilters

    def source(self) -> QuerySet[Any]:
        return Task.objects.prefetch_related("owner")

    def get_urls(self) -> list[URLPattern]:
        task, event = "<str:task_id>/", "<str:task_id>/events/<int:seq>/"
        blob = f"{task}blobs/<slug:digest>/"
        pages: dict[str, tuple[str, Any]] = {
            "change": (f"{task}change/", self.audit),
            "verdict": (f"{task}verdict/", self.verdict),
            "export": (f"{task}export/", self.export),
            "jump": (f"{task}events/", self.jump),
            "event": (event, self.event),
            "state_json": (f"{event}state.json", self.state_json),
            "request": (f"{event}request/", self.model_request),
            "request_json": (f"{event}request.json", self.request_json),
            "blob": (blob, self.blob),
            "blob_bytes": (f"{blob}download/", self.blob_bytes),
        }
        routes = [self.route(at, self._of_a_task(view), name) for name, (at, view) in pages.items()]
        return super().get_urls() + routes

    def audit(self, request: HttpRequest, task_id: str) -> HttpResponse:
        stream = Stream.objects.filter(pk=task_id).first()
        task = Task.objects.filter(pk=task_id).first()
        if not (stream or task or entries.of_task(task_id).exists()):
            tombstone = get_object_or_404(Tombstone, pk=task_id)
            return self.render(request, "purged", 410, title="A purged task", tombstone=tombstone)
        context = trail.audit_page(request, self.admin_site, task_id, task, stream)
        return self.render(request, "task", task_id=task_id, **context)

    def verdict(self, request: HttpRequest, task_id: str) -> HttpResponse:
        stream = get_object_or_404(Stream, pk=task_id)
        verdict = trail.verdict(task_id, stream)
        return self.render(request, "verdict", title="Integrity", task_id=task_id, verdict=verdict)

    def jump(self, request: HttpRequest, task_id: str) -> HttpResponse:
        """Shows the last event at or before the seq that was typed in."""
        earlier = entries.of_task(task_id).filter(seq__lte=number(request, "seq") or 1)
        return self.event(request, task_id, earlier.values_list("seq", flat=True).last() or 1)

    def event(self, request: HttpRequest, task_id: str, seq: int) -> HttpResponse:
        event, stream = _event(task_id, seq), entries.of_task(task_id)
        seqs = stream.values_list("seq", flat=True)
        near = entries.read(stream.filter(seq__in={1, event.causation_id or 1}))
        caused = entries.read(stream.filter(seq__gt=seq, causation_id=seq)[:_MAX_LISTED])
        understood = not isinstance(event.payload, entries.Unreadable | events.Unknown)
        payload = to_canonical_bytes(event.payload).decode() if understood else event.stored
        try:
            slices, fault = changes.slices_at(event), None
        except LedgerError as error:
            slices, fault = [], error
        return self.render(
            request,
            "event",
            title=f"#{seq} {event.type}",
            task_id=task_id,
            event=event,
            names=names_in([*near, event]),
            cause=next((each for each in near if each.seq == event.causation_id), None),
            caused=caused,
            stretches=entries.stretches(task_id, seq),
            previous=seqs.filter(seq__lt=seq).last(),
            following=seqs.filter(seq__gt=seq).first(),
            last=seqs.last(),
            payload=_indented(payload),
            blobs=list(dict.fromkeys(_BLOB_HASH.findall(event.stored + payload)))[:_MAX_LISTED],
            slices=slices,
            changed=any(each.changes for each in slices),
            fault=fault,
        )

    def state_json(self, request: HttpRequest, task_id: str, seq: int) -> HttpResponseBase:
        _event(task_id, seq)
        state = to_canonical_bytes(log.load(task_id, seq).state)
        return download(request, [state], f"{task_id}-{seq}-state.json")

    def model_request(self, request: HttpRequest, task_id: str, seq: int) -> HttpResponse:
        event = _plan_event(task_id, seq)
        shown, matches = _request_at(task_id, seq)
        # The end of the conversation is what the model was answering.
        total = len(shown.messages)
        end = min(number(request, "upto") or total, total)
        start = max(end - _MESSAGES_PER_PAGE, 0)
        return self.render(
            request,
            "request",
            title=f"What the model saw at #{seq}",
            task_id=task_id,
            event=event,
            shown=shown,
            matches=matches,
            stretches=entries.stretches(task_id, seq),
            shown_messages=list(enumerate(shown.messages[start:end], start + 1)),
            earlier=start,
            later=end < total and min(end + _MESSAGES_PER_PAGE, total),
            outcome=entries.first(entries.of_task(task_id).filter(seq__gt=seq, causation_id=seq)),
        )

    def request_json(self, request: HttpRequest, task_id: str, seq: int) -> HttpResponseBase:
        _plan_event(task_id, seq)
        shown, matches = _request_at(task_id, seq)
        if not matches:
            raise DamagedLog(task_id, seq, "the rebuilt request does not match its digest")
        return download(request, [to_canonical_bytes(shown)], f"{task_id}-{seq}-request.json")

    def blob(self, request: HttpRequest, task_id: str, digest: str) -> HttpResponse:
        get_object_or_404(Link, task=task_id, blob=digest)
        data = content.get_all(task_id, [digest])[digest]
        others = Link.objects.filter(blob=digest).exclude(task=task_id)
        return self.render(
            request,
            "blob",
            title=f"Blob {digest[:12]}",
            task_id=task_id,
            digest=digest,
            size=len(data),
            preview=_indented(data[:_PREVIEW_BYTES].decode(errors="replace")),
            cut=len(data) > _PREVIEW_BYTES,
            others=others.values_list("task", flat=True)[:11],
        )

    def blob_bytes(self, request: HttpRequest, task_id: str, digest: str) -> HttpResponseBase:
        get_object_or_404(Link, task=task_id, blob=digest)
        return download(request, content.get_all(task_id, [digest]).values(), digest)

    def export(self, request: HttpRequest, task_id: str) -> HttpResponseBase:
        get_object_or_404(Stream, pk=task_id)
        return download(request, export_tree(task_id), f"{task_id}.jsonl")

    def _of_a_task(self, view: View) -> View:
        """Django reverses the `change` route with a placeholder, so its pattern takes any text."""

        def checked(request: HttpRequest, task_id: str, **captured: Any) -> HttpResponseBase:
            try:
                task_id = parse_id(task_id)
            except ValueError:
                raise Http404("There is no such task.") from None
            try:
                return view(request, task_id, **captured)
            except LedgerError as fault:
                return self.refuse(request, fault, task_id=task_id)

        return checked


def _event(task_id: str, seq: int) -> Envelope:
    event = entries.first(entries.of_task(task_id).filter(seq=seq))
    if event is None:
        raise Http404("There is no such event.")
    return event


def _plan_event(task_id: str, seq: int) -> Envelope:
    event = _event(task_id, seq)
    if event.type != "ContextPlanComposed":
        raise Http404("This event is not a request to a model.")
    return event


def _request_at(task_id: str, seq: int) -> tuple[Request, bool]:
    try:
        return log.request_at(task_id, seq)
    except ValueError as error:
        # A plan in a format that only a newer version can compose.
        raise LedgerError(error) from error


def _indented(text: str) -> str:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.format(text)
    return text
