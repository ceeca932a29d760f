"""The first admin, and links that sign a user in once."""

from typing import Any

from django.apps import apps
from django.conf import settings
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.contrib.auth.tokens import PasswordResetTokenGenerator
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from noeta_site.home import locked


class _Tokens(PasswordResetTokenGenerator):
    key_salt = "noeta_site.signin"

    def _make_hash_value(self, user: Any, timestamp: int) -> str:
        # Django rounds the last login to the second, which could let a link work twice.
        return f"{super()._make_hash_value(user, timestamp)}{user.last_login}"


def first_admin() -> User | None:
    """The oldest superuser. A site with no users gets one, who has no password."""
    with locked(settings.HOME), transaction.atomic():
        if not User.objects.exists():
            User.objects.create_superuser("admin", "", None)
        admin = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
        if admin and apps.is_installed("noeta_site.shop"):
            from noeta_site.shop.samples import add_sample_orders

            add_sample_orders(admin)
    return admin


def link(user: User, served_at: str) -> str:
    path = reverse("signin", args=[user.pk, _Tokens().make_token(user)])
    return (settings.PUBLIC_URL or served_at.rstrip("/")) + path


@require_GET
@never_cache
def sign_in(request: HttpRequest, pk: int, token: str) -> HttpResponse:
    with transaction.atomic():
        user = User.objects.select_for_update().filter(pk=pk, is_active=True).first()
        if _Tokens().check_token(user, token):
            login(request, user, "django.contrib.auth.backends.ModelBackend")
    if request.user.is_authenticated:
        return redirect(settings.LOGIN_REDIRECT_URL)
    messages.error(request, "That link has been used or has expired.")
    return redirect(settings.LOGIN_URL)
