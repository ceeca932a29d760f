"""The read-only audit admin."""

from django.contrib import admin

from dispatch import models
from dispatch.admin import lists
from dispatch.admin.subjects import SubjectTasksMixin
from dispatch.admin.task import TaskAdmin
from dispatch.admin.usage import UsageAdmin
from ledger.models import Blob, Tombstone

__all__ = ["SubjectTasksMixin", "register"]


def register(site: admin.AdminSite) -> None:
    """Add the audit pages to an admin site. The default site has them already."""
    pages = {
        models.Task: TaskAdmin,
        models.EventList: lists.EventAdmin,
        models.UsageReport: UsageAdmin,
        models.Lease: lists.LeaseAdmin,
        models.Wake: lists.WakeAdmin,
        models.Worker: lists.WorkerAdmin,
        Blob: lists.BlobAdmin,
        Tombstone: lists.TombstoneAdmin,
    }
    for model, page in pages.items():
        if not site.is_registered(model):
            site.register(model, page)


register(admin.site)
