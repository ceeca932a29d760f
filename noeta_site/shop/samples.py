from django.contrib.auth.models import User

from noeta_site.shop.models import Order

_ORDERS = [(1001, "Kettle", "49.00"), (1002, "Desk lamp", "85.50"), (1003, "Notebook", "12.00")]


def add_sample_orders(customer: User) -> None:
    if not Order.objects.exists():
        Order.objects.bulk_create(
            Order(number=number, customer=customer, item=item, total=total)
            for number, item, total in _ORDERS
        )
