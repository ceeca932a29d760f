"""The project's own tests, for `manage.py test`."""

from django.test import TestCase, TransactionTestCase

from dispatch.client import Client
from dispatch.testing import run_until_idle
from tests.host.project.models import Member, Ticket
from tests.host.project.people import add_people


class Refunds:
    def refund(self):
        self.assertFalse(Client.system().tasks().exists())
        add_people()
        ann, manager = Member.objects.order_by("email")
        self.client.force_login(ann)
        task = self.client.post("/tickets/").json()["task"]
        run_until_idle()
        Client(manager).approve(Client(manager).asks().get().id)
        run_until_idle()
        self.assertEqual(Client(ann).state(task).status, "completed")
        self.assertEqual(Ticket.objects.get().refunds, 1)

        ann.delete()
        self.assertIsNone(Client(manager).task(task).owner)

    # Twice, since the second finds whatever the first has left.
    test_once = test_again = refund


class InATransaction(Refunds, TestCase):
    pass


class WithCommits(Refunds, TransactionTestCase):
    pass
