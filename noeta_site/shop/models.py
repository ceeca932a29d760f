from decimal import Decimal

from django.conf import settings
from django.db import models


class Order(models.Model):
    number = models.PositiveIntegerField(unique=True)
    customer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    item = models.CharField(max_length=100)
    total = models.DecimalField(max_digits=8, decimal_places=2)

    class Meta:
        ordering = ["number"]

    def __str__(self) -> str:
        return f"Order {self.number}"

    @property
    def refunded(self) -> Decimal:
        return sum((refund.amount for refund in self.refunds.all()), Decimal("0.00"))


class Refund(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="refunds")
    amount = models.DecimalField(max_digits=8, decimal_places=2)
    task_id = models.UUIDField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        permissions = [("approve_refund", "Can approve refunds")]

    def __str__(self) -> str:
        return f"${self.amount} of {self.order}"
