"""A project that has only the admin's login, and mounts the pages under prefixes of its own."""

from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.urls import include, path

urlpatterns = [
    path("admin/", admin.site.urls),
    *i18n_patterns(path("staff/ai/", include("dispatch.urls")), prefix_default_language=False),
]
