from typing import TYPE_CHECKING, Any

from django.contrib import admin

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
    list_display = ["order", "amount", "task_id", "created_at"]
