"""The app's start: it makes the scheduler, and imports the modules that declare jobs and tasks."""

import django
from django.apps import AppConfig
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules

from ontick.django.project import get_scheduler
from ontick.django.tables import after_migrate_or_flush


class OntickConfig(AppConfig):
    name = "ontick.django"
    label = "ontick"
    verbose_name = "ontick"
    default_auto_field = "django.db.models.AutoField"

    def ready(self) -> None:
        get_scheduler()  # so that a faulty setting is refused at once
        post_migrate.connect(after_migrate_or_flush)
        autodiscover_modules("jobs")
        if django.VERSION >= (6, 0):
            from django.tasks import task_backends

            from ontick.django.tasks import Backend

            if any(isinstance(backend, Backend) for backend in task_backends.all()):
                autodiscover_modules("tasks")
