"""The lists: a filter form, one page of rows and a link to the next."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef, Q, QuerySet, Subquery
from django.db.models.expressions import RawSQL
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern

from dispatch.admin.base import AuditAdmin
from dispatch.admin.downloads import CSV, download
from dispatch.admin.filters import BlobFilters, EventFilters, Filters, WakeFilters
from dispatch.admin.paging import Keyset
from dispatch.models import Task, Wake, Worker
from ledger import db
from ledger.audit import entries
from ledger.audit.spreadsheet import events_csv
from ledger.audit.wording import names_in
from ledger.models import Blob, Event, Link, Stream, Tombstone
from ledger.values import ENDED


class ListAdmin(AuditAdmin):
    template: str
    filters = Filters
    keys: tuple[str, ...] = ("id",)

    def source(self) -> QuerySet[Any]:
        raise NotImplementedError

    def load(self, rows: QuerySet[Any]) -> list[Any]:
        return list(rows)

    def context(self, rows: list[Any]) -> dict[str, Any]:
        return {}

    def overview(self, request: HttpRequest) -> HttpResponse:
        form, rows = self.filters(request.GET), self.source()
        keyset, beyond = Keyset(rows.model, *self.keys), Q()
        try:
            if cursor := forms.CharField(required=False).clean(request.GET.get("before")):
                beyond = keyset.parse(cursor)
        except ValidationError as error:
            form.add_error(None, error)
        template = f"lists/{self.template}"
        if not form.is_valid():
            return self.render(request, template, 400, form=form)
        page = keyset.page(
            rows.filter(form.indexed(), beyond), form.scanned(), form.reach, self.load
        )
        return self.render(request, template, form=form, page=page, **self.context(page.rows))


class EventAdmin(ListAdmin):
    template = "events"
    filters = EventFilters
    keys = ("at", "task_id", "seq")

    def source(self) -> QuerySet[Any]:
        return Event.objects.all()

    def get_urls(self) -> list[URLPattern]:
        return [*super().get_urls(), self.route("events.csv", self.csv, "csv")]

    def csv(self, request: HttpRequest) -> HttpResponseBase:
        form = self.filters(request.GET)
        if not form.is_valid():
            return self.overview(request)
        found = self.source().filter(form.indexed(), form.scanned()).order_by(*self.keys)
        try:
            return download(request, events_csv(found), "events.csv", CSV)
        except (ValueError, OverflowError, TypeError, AttributeError) as error:
            return self.refuse(request, f"A stored value is damaged ({error}). Run `noeta verify`.")

    def load(self, rows: QuerySet[Any]) -> list[Any]:
        return entries.read(rows)

    def context(self, rows: list[Any]) -> dict[str, Any]:
        # An imported task's `user:7` is someone else, so names never cross tasks.
        log = {event.task_id: [event] for event in _headers({event.task_id for event in rows})}
        for event in rows:
            log.setdefault(event.task_id, []).append(event)
        names = {task_id: names_in(events) for task_id, events in log.items()}
        return {"named": [(event, names[event.task_id]) for event in rows]}


def _headers(task_ids: set[str]) -> list[Any]:
    return entries.read(Event.objects.filter(task__in=task_ids, seq=1))


class BlobAdmin(ListAdmin):
    template = "blobs"
    filters = BlobFilters
    keys = ("hash",)

    def source(self) -> QuerySet[Any]:
        links = Link.objects.filter(blob=OuterRef("hash")).values("task")
        return Blob.objects.defer("data").annotate(linked_by=Subquery(links[:1]))


class LeaseAdmin(ListAdmin):
    template = "leases"

    def source(self) -> QuerySet[Any]:
        leased = Stream.objects.filter(lease_expires_at__isnull=False)
        expired = leased.filter(lease_expires_at__lte=RawSQL(db.now_sql(db.current()), ()))
        return Stream.objects.filter(pk__in=leased).annotate(
            expired=Exists(expired.filter(pk=OuterRef("pk")))
        )

    def load(self, rows: QuerySet[Any]) -> list[Any]:
        leases = list(rows)
        workers = Worker.objects.in_bulk({lease.lease_holder for lease in leases} - {None})
        for lease in leases:
            lease.worker = workers.get(lease.lease_holder)
        return leases


class WakeAdmin(ListAdmin):
    template = "wakes"
    filters = WakeFilters

    def source(self) -> QuerySet[Any]:
        ended = Task.objects.filter(pk=OuterRef("task"), status__in=ENDED)
        return Wake.objects.annotate(undelivered=Exists(ended))


class WorkerAdmin(ListAdmin):
    template = "workers"

    def source(self) -> QuerySet[Any]:
        return Worker.objects.annotate(live=Exists(Worker.objects.live().filter(pk=OuterRef("pk"))))


class TombstoneAdmin(ListAdmin):
    template = "tombstones"

    def source(self) -> QuerySet[Any]:
        return Tombstone.objects.all()
