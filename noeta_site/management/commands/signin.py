from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import BaseCommand, CommandError

from noeta_site import signin


class Command(BaseCommand):
    help = "Print a link that signs a user in, once and within an hour."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("user", nargs="?", help="Default: the first admin.")
        parser.add_argument("--port", type=int, default=8000, help="Where `noeta serve` listens.")

    def handle(self, *args: Any, user: str | None, port: int, **options: Any) -> None:
        named = User.objects.filter(username=user, is_active=True)
        found = named.first() if user else signin.first_admin()
        if found is None:
            raise CommandError(f"There is no active {f'user named {user}' if user else 'admin'}.")
        self.stdout.write(signin.link(found, f"http://127.0.0.1:{port}"))
