"""The bundled site, configured from the environment."""

from pathlib import Path
from typing import Any

import environ

env = environ.Env()
HOME = Path(env.str("NOETA_HOME", ".noeta")).resolve()
HOME.mkdir(mode=0o700, parents=True, exist_ok=True)

SECRET_KEY = env.str("SECRET_KEY", "replace-me")
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
ROOT_URLCONF = "noeta_site.urls"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_q",
    "ledger",
    "dispatch",
    *env.list("NOETA_APPS", default=[]),
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

# The wheel carries the repository's templates folder inside this package.
_PACKAGE = Path(__file__).parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [
            _PACKAGE / "templates"
            if (_PACKAGE / "templates").is_dir()
            else _PACKAGE.parent / "templates"
        ],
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
STATIC_URL = "/static/"

_database: dict[str, Any] = env.db_url("DATABASE_URL", f"sqlite:///{HOME / 'noeta.sqlite3'}")
if "postgresql" in _database["ENGINE"]:
    # Lets the log's statements be prepared. Django's own queries never are.
    _database.setdefault("OPTIONS", {}).setdefault("prepare_threshold", 5)
DATABASES = {"default": _database}

# For cron starts, which `manage.py qcluster` runs. `noeta worker` needs none of it.
Q_CLUSTER = {"name": "noeta", "orm": "default", "workers": 1, "timeout": 60, "retry": 120}

NOETA: dict[str, Any] = {
    "LEASE_SECONDS": env.float("NOETA_LEASE_SECONDS", 15),
    "MODELS": {"default": model} if (model := env.str("NOETA_MODEL", "")) else {},
}
