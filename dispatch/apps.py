from django.apps import AppConfig
from django.utils.module_loading import autodiscover_modules, import_string


class DispatchConfig(AppConfig):
    name = "dispatch"
    label = "noeta_dispatch"
    verbose_name = "Noeta"
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from dispatch import conf
        from ledger import observers

        autodiscover_modules("agents")
        for path in conf.settings().observers:
            observer = import_string(path)
            observers.subscribe(observer() if isinstance(observer, type) else observer)
