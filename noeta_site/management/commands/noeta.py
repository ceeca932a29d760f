from functools import partial
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User

from dispatch.commands.ready import require_migrations
from dispatch.management.commands import noeta
from noeta_site import default_model, signin


class Command(noeta.Command):
    """Adds the first admin to `serve` and `run`."""

    def handle(self, *args: Any, subcommand: str, **options: Any) -> None:
        if subcommand in ("serve", "run"):
            require_migrations()
            admin = signin.first_admin()
            options["on_ready"] = partial(self._greet, admin)
            options["user"] = options.get("user") or (admin and admin.username)
        super().handle(*args, subcommand=subcommand, **options)

    def _greet(self, admin: User | None, url: str) -> None:
        if admin and not admin.has_usable_password():
            self.stdout.write(f"Sign in as {admin} with this link, which works once:")
            self.stdout.write(f"\n    {signin.link(admin, url)}\n\n")
        if isinstance(settings.NOETA["MODELS"]["default"], default_model.NoModel):
            self.stdout.write(default_model.ADVICE)
            if "noeta_site.shop" in settings.INSTALLED_APPS:
                self.stdout.write("The rule-based refund-desk agent works without one.")
