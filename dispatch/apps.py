import warnings
from typing import Any

from django.apps import AppConfig, apps
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules, import_string


class DispatchConfig(AppConfig):
    name = "dispatch"
    label = "noeta_dispatch"
    verbose_name = "Noeta"
    default_auto_field = "django.db.models.BigAutoField"

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if not hasattr(settings, "Q_CLUSTER"):
            # django-q2 says this on import, of defaults that `noeta worker` does not use.
            warnings.filterwarnings("ignore", "Retry and timeout are misconfigured")

    def import_models(self) -> None:
        # Without these, imports fail obscurely before any system check can report.
        for name in ("ledger", "knox"):
            if not apps.is_installed(name):
                raise ImproperlyConfigured(f"Noeta needs {name!r} in INSTALLED_APPS.")
        super().import_models()

    def ready(self) -> None:
        from dispatch import checks, conf, notifications  # noqa: F401
        from ledger import observers

        autodiscover_modules("agents")
        for path in conf.settings().observers:
            observer = import_string(path)
            observers.subscribe(observer() if isinstance(observer, type) else observer)
