"""Run by test_access.py, in a process that has this package's settings."""

import html
import re
from urllib.parse import urldefrag, urljoin

from django.test import TestCase

from tests.dispatch.admin.helpers import refund_task, text
from tests.dispatch.admin.host.models import Person

PREFIX = "/back/office/"


class Walk(TestCase):
    def test_every_link_stays_on_the_hosts_site_and_works(self):
        ann, bob = (
            Person.objects.create(email=f"{n}@example.com", is_superuser=True) for n in "ab"
        )
        task = refund_task(ann, bob, subject=ann)
        self.client.force_login(bob)

        found = [PREFIX, f"{PREFIX}host/person/{ann.pk}/change/"]
        for address in found:
            response = self.client.get(address)
            self.assertEqual(response.status_code, 200, address)
            page = "" if response.streaming else response.content.decode()
            self.assertNotIn('href="/admin/', page, address)
            self.assertNotRegex(page, r'="\d+,\d+%"', address)
            for link in re.findall(r'<a href="([^"]+)"', page):
                link = urldefrag(urljoin(address, html.unescape(link))).url
                if link.startswith(f"{PREFIX}noeta_") and link not in found:
                    found.append(link)
        self.assertIn(f"{PREFIX}noeta_dispatch/task/{task}/events/4/request/", found)

        for page in ("task/?owner=", "eventlist/?actor=", "usagereport/?by=user&owner="):
            shown = text(self.client.get(f"{PREFIX}noeta_dispatch/{page}{ann.email}"))
            self.assertIn(ann.email, shown)
        self.assertIn(task, self.client.get(f"{PREFIX}noeta_dispatch/task/?q={ann.pk}").text)
        audit = self.client.get(f"{PREFIX}noeta_dispatch/task/{task}/change/")
        self.assertIn(" JST", text(audit))
        self.assertEqual(audit.context["subject_url"].replace("_2D", "-"), found[1])
        gone = self.client.post(f"{PREFIX}host/person/{ann.pk}/delete/", {"post": "yes"})
        self.assertEqual(gone.status_code, 302)
