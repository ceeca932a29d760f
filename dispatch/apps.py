import warnings
from typing import Any

from django.apps import AppConfig
from django.conf import settings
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

    def ready(self) -> None:
        from dispatch import checks, conf, notifications  # noqa: F401
        from ledger import observers

        autodiscover_modules("agents")
        for path in conf.settings().observers:
            observer = import_string(path)
            observers.subscribe(observer() if isinstance(observer, type) else observer)
