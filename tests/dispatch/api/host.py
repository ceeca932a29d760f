"""A host whose every default is at odds with the API's. Run as a script, it checks the API."""

import django
from django.conf import settings

settings.configure(
    SECRET_KEY="test",
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
    USE_TZ=False,
    INSTALLED_APPS=[
        *("django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"),
        *("django.contrib.admin", "django_q", "knox", "ledger", "dispatch"),
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": ":memory:",
            "ATOMIC_REQUESTS": True,
        }
    },
    REST_KNOX={"AUTH_HEADER_PREFIX": "Token"},
    REST_FRAMEWORK={
        "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.BasicAuthentication"],
        "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.AllowAny"],
        "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.BrowsableAPIRenderer"],
        "DEFAULT_PARSER_CLASSES": ["rest_framework.parsers.FormParser"],
        "DEFAULT_THROTTLE_CLASSES": ["rest_framework.throttling.UserRateThrottle"],
        "DEFAULT_THROTTLE_RATES": {"user": "0/day"},
        "DEFAULT_VERSIONING_CLASS": "rest_framework.versioning.QueryParameterVersioning",
        "ALLOWED_VERSIONS": ["v9"],
        "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
        "EXCEPTION_HANDLER": "sys.exit",
        "UNAUTHENTICATED_USER": None,
        "DATETIME_FORMAT": "%Y",
    },
    SPECTACULAR_SETTINGS={"TITLE": "Host", "CAMELIZE_NAMES": True},
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import include, path  # noqa: E402
from drf_spectacular.generators import SchemaGenerator  # noqa: E402
from drf_spectacular.utils import extend_schema  # noqa: E402
from knox.models import AuthToken  # noqa: E402
from rest_framework.views import APIView  # noqa: E402

from dispatch.agents import Agent  # noqa: E402


class Own(APIView):
    versioning_class = None

    @extend_schema(responses=str)
    def get(self, request): ...


urlpatterns = [path("own/", Own.as_view()), path("some/where/", include("dispatch.urls"))]

call_command("migrate", verbosity=0, skip_checks=True)
Agent("a")
_, token = AuthToken.objects.create(User.objects.create_superuser("root"))
api = Client(headers={"Authorization": f"Bearer {token}", "Accept": "text/html"})
tasks = "/some/where/api/tasks/"

assert Client().get(tasks).json()["code"] == "not_authenticated"
assert api.post(tasks, {"agent": "a"}, "application/json").json()["field"] == "goal"
for _ in range(2):
    created = api.post(tasks, {"agent": "a", "goal": "Hi"}, "application/json")
assert created["Location"] == f"{tasks}{created.json()['id']}/"
assert created.json()["created_at"].endswith("Z")
assert len(api.get(api.get(f"{tasks}?limit=1").json()["next"]).json()["results"]) == 1

ours = api.get("/some/where/api/schema/").json()
assert ours["info"]["title"] == "Noeta" and f"{tasks}{{task_id}}/" in ours["paths"]
assert all(route.startswith("/some/where/api/") for route in ours["paths"])
theirs = SchemaGenerator().get_schema(public=True)
assert (theirs["info"]["title"], list(theirs["paths"])) == ("Host", ["/own/"])
print("All held.")
