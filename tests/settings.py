"""The bundled site's settings, on a scratch database. NOETA_TEST_POSTGRES selects PostgreSQL."""

import atexit
import os
import shutil
import tempfile

for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "OPENAI_", "NOETA_")) and not name.startswith("NOETA_TEST_"):
        del os.environ[name]

_home = os.environ["NOETA_HOME"] = tempfile.mkdtemp(prefix="noeta-test-")
atexit.register(shutil.rmtree, _home, ignore_errors=True)
os.environ["DATABASE_URL"] = os.environ.get("NOETA_TEST_POSTGRES") or f"sqlite:///{_home}/unused"

from noeta_site.settings import *  # noqa: E402, F403
from noeta_site.settings import DATABASES  # noqa: E402

# A file, not memory, so that real workers can open it. Unique, so that runs can share a server.
DATABASES["default"]["TEST"] = {
    "NAME": f"test_{os.getpid()}" if os.environ.get("NOETA_TEST_POSTGRES") else f"{_home}/test.db"
}
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
# It would refuse `client.login()`, which has no request. tests/site turns it on again.
AXES_ENABLED = False
# Every test client would otherwise list all static files.
WHITENOISE_AUTOREFRESH = True
# pytest captures records itself.
LOGGING = {"version": 1, "disable_existing_loggers": False}
