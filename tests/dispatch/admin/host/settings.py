"""A project with its own admin site and user model, and settings that trip careless templates."""

SECRET_KEY = "test"
ROOT_URLCONF = f"{__package__}.urls"
AUTH_USER_MODEL = "host.Person"
STATIC_URL = "/static/"
LANGUAGE_CODE = "de"
USE_THOUSAND_SEPARATOR = True
TIME_ZONE = "Asia/Tokyo"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "ATOMIC_REQUESTS": True}}
INSTALLED_APPS = [
    *[f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")],
    *("django_q", "knox", "ledger", "dispatch", __package__),
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
Q_CLUSTER = {"orm": "default", "timeout": 60, "retry": 120}
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
