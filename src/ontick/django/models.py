"""Django keeps permissions with a model, so the dashboard's have this one. It has no table."""

from typing import Any

from django.db import models


class _NoRows(models.Manager[Any]):
    """`dumpdata` reads even unmanaged models."""

    def get_queryset(self) -> models.QuerySet[Any]:
        return super().get_queryset().none()


class Job(models.Model):
    objects = _NoRows()

    class Meta:
        managed = False
        default_permissions = ("view", "change")
        base_manager_name = "objects"


# `manage.py shell` imports each model that has a module, and this one would hide a project's own `Job`.
Job.__module__ = ""
