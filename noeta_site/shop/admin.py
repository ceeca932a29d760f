from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.urls import reverse
from django.utils.html import format_html

from noeta_site.shop.models import Order, Refund

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(Order)
class OrderAdmin(ModelAdmin):
    list_display = ["number", "customer", "item", "total", "refunded"]


@admin.register(Refund)
class RefundAdmin(ModelAdmin):
    list_display = ["order", "amount", "task", "created_at"]

    def task(self, refund: Refund) -> str:
        audit = reverse("admin:noeta_dispatch_task_change", args=[refund.task_id])
        return format_html('<a href="{}">{}</a>', audit, refund.task_id)
