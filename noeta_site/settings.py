"""The bundled site, configured from the environment. docs/settings.md lists the variables."""

from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from csp.constants import NONCE, NONE, SELF
from django.core.exceptions import ImproperlyConfigured

from noeta_site.default_model import default_model
from noeta_site.home import secret_key

env = environ.Env()
HOME = Path(env.str("NOETA_HOME", "") or ".noeta").expanduser().resolve()
HOME.mkdir(mode=0o700, parents=True, exist_ok=True)

SECRET_KEY = env.ENVIRON.get("SECRET_KEY") or secret_key(HOME)
DEBUG = False
ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]"]
ROOT_URLCONF = "noeta_site.urls"
ASGI_APPLICATION = "noeta_site.asgi.application"
USE_TZ = True
TIME_ZONE = "UTC"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    # Before dispatch, whose `noeta` command it extends.
    "noeta_site",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "ledger",
    "dispatch",
    "django_q",
    "knox",
    "axes",
    *(["noeta_site.shop"] if env.bool("NOETA_DEMO", True) else []),
    *[name.strip() for name in env.list("NOETA_APPS", default=[])],
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]

# The wheel carries the repository's templates folder inside this package, where APP_DIRS finds it.
_PACKAGE = Path(__file__).parent
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [] if (_PACKAGE / "templates").is_dir() else [_PACKAGE.parent / "templates"],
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
# Straight from the apps' folders, so there is no collectstatic step.
WHITENOISE_USE_FINDERS = True

_database: dict[str, Any] = (
    env.db_url("DATABASE_URL")
    if env.str("DATABASE_URL", "")
    else {"ENGINE": "django.db.backends.sqlite3", "NAME": str(HOME / "noeta.sqlite3")}
)
if "postgresql" in _database["ENGINE"]:
    # Lets the log's statements be prepared. Django's own queries never are.
    _database.setdefault("OPTIONS", {}).setdefault("prepare_threshold", 1)
DATABASES = {"default": _database}

LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "/"
# The life of a sign-in link.
PASSWORD_RESET_TIMEOUT = 3600
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("UserAttributeSimilarity", "MinimumLength", "CommonPassword", "NumericPassword")
]
# By name and address together, so that a stranger cannot lock a user out.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_LOCKOUT_TEMPLATE = "registration/locked.html"
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_ENABLE_RETRY_AFTER_HEADER = True

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": [NONE],
        "script-src": [SELF, NONCE],
        "style-src": [SELF, NONCE],
        "img-src": [SELF, "data:"],
        "font-src": [SELF],
        "connect-src": [SELF],
        "form-action": [SELF],
        "base-uri": [NONE],
        "frame-ancestors": [NONE],
    }
}

# The address at which people reach the site, when it is not this machine's loopback.
PUBLIC_URL = env.str("NOETA_URL", "").rstrip("/")
if PUBLIC_URL:
    _url = urlsplit(PUBLIC_URL)
    if _url.scheme not in ("http", "https") or not _url.hostname or _url.path:
        raise ImproperlyConfigured("NOETA_URL must look like https://agents.example.com.")
    ALLOWED_HOSTS.append(f"[{_url.hostname}]" if ":" in _url.hostname else _url.hostname)
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
    if _url.scheme == "https":
        SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
        SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
        SECURE_HSTS_SECONDS = 30 * 24 * 3600

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "line": {
            "class": "noeta_site.logs.PlaceFormatter",
            "format": "%(asctime)s %(levelname)s %(name)s: %(message)s",
        }
    },
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["stderr"], "level": env.str("NOETA_LOG_LEVEL", "WARNING").upper()},
    # Django's own handlers would drop errors, since DEBUG is off and no admin has an address.
    "loggers": {"django": {"handlers": [], "level": "ERROR"}},
}

# For cron starts, which `manage.py qcluster` runs. `noeta worker` needs none of it.
Q_CLUSTER = {
    "name": "noeta",
    "orm": "default",
    "workers": 1,
    "timeout": 60,
    "retry": 120,
    "log_level": "WARNING",
}


def _seconds(variable: str, default: float) -> float:
    try:
        return float(env.str(variable, "") or default)
    except ValueError:
        raise ImproperlyConfigured(f"{variable} must be a number of seconds.") from None


NOETA: dict[str, Any] = {
    "LEASE_SECONDS": _seconds("NOETA_LEASE_SECONDS", 15),
    "MODELS": {"default": default_model()},
    "SITE_URL": PUBLIC_URL,
}
# How long the demo shop's refund lingers before it commits: time in which to kill its worker.
SHOP_PAUSE_SECONDS = _seconds("NOETA_DEMO_PAUSE", 0)
