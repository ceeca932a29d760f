"""Email to the people who may decide an ask. It is best effort: the inbox is the record."""

import logging
import queue
import threading
from collections.abc import Iterator
from typing import Any

from django.contrib.auth import get_backends, get_user_model
from django.core.mail import EmailMessage
from django.db import connections
from django.dispatch import receiver
from django.template.loader import render_to_string
from django.urls import reverse

from dispatch import conf
from dispatch.client import Client
from dispatch.models import Ask
from dispatch.signals import ask_opened
from ledger import values

logger = logging.getLogger("noeta.email")


class Mailer:
    """One thread for a process, so that a slow mail server delays no task."""

    def __init__(self) -> None:
        self.backlog: queue.Queue[tuple[str, str]] = queue.Queue(10_000)
        self._thread: threading.Thread | None = None
        self._lock = threading.Lock()

    def add(self, task_id: str, ask_id: str) -> None:
        try:
            self.backlog.put_nowait((task_id, ask_id))
        except queue.Full:
            logger.error("The mail backlog is full; dropped an ask", extra={"task_id": task_id})
        with self._lock:
            # A thread does not survive a fork.
            if not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._run, name="noeta-email", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            task_id, ask_id = self.backlog.get()
            try:
                _send(ask_id)
            except Exception:
                logger.exception("An ask's email was not sent", extra={"task_id": task_id})
            finally:
                connections.close_all()
                self.backlog.task_done()


mailer = Mailer()


@receiver(ask_opened)
def email_deciders(task_id: str, ask: values.Ask, **kwargs: Any) -> None:
    if conf.settings().email_asks:
        mailer.add(task_id, ask.id)


def _send(ask_id: str) -> None:
    ask = Ask.objects.select_related("task__owner").filter(pk=ask_id, outcome="").first()
    if ask is None:
        return
    site = conf.settings().site_url.rstrip("/")
    context = {"ask": ask, "link": site and site + reverse("noeta:inbox")}
    subject = " ".join(render_to_string("noeta/email/ask_subject.txt", context).split())
    body = render_to_string("noeta/email/ask_body.txt", context)
    for address in dict.fromkeys(_addresses(ask)):
        # One message each: nobody learns who else may decide, and a bad address costs only itself.
        try:
            EmailMessage(subject, body, to=[address]).send()
        except Exception:
            logger.exception("An ask's email was not sent", extra={"task_id": ask.task_id})


def _addresses(ask: Ask) -> Iterator[str]:
    for user in _candidates(ask):
        address = getattr(user, get_user_model().get_email_field_name(), None)
        if address and user.is_active and Client(user).can_decide(ask):
            yield address


def _candidates(ask: Ask) -> Iterator[Any]:
    if ask.authority == "owner":
        yield from filter(None, [ask.task.owner])
        return
    for backend in get_backends():
        if hasattr(backend, "with_perm"):
            yield from backend.with_perm(ask.authority)
