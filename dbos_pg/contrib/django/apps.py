"""What the entry in `INSTALLED_APPS` sets up."""

import sys
from importlib import import_module
from typing import Any

import django
from django.apps import AppConfig, apps
from django.core import checks
from django.db.models.signals import pre_migrate
from django.utils.module_loading import module_has_submodule

from dbos_pg.contrib import django as integration
from dbos_pg.contrib.django.database import check_database
from dbos_pg.contrib.django.settings import setting
from dbos_pg.contrib.django.step_connections import watch_connects


class DBOSConfig(AppConfig):  # type: ignore[misc]
    name = "dbos_pg.contrib.django"
    label = verbose_name = "dbos_pg"

    def ready(self) -> None:
        checks.register(check_database)
        # A migration would run once, where every release may bring an upgrade.
        pre_migrate.connect(_migrate, sender=self)
        watch_connects()
        if django.VERSION >= (6,):
            from dbos_pg.contrib.django import tasks

            # First, so that a workflows.py can declare the same queues with limits.
            tasks.serve()
        _find_workflows()


def _find_workflows() -> None:
    for config in apps.get_app_configs():
        if module_has_submodule(config.module, "workflows"):
            package = import_module(f"{config.name}.workflows").__name__
            for name, module in list(sys.modules.items()):
                if f"{name}.".startswith(f"{package}."):
                    integration.app.register(module)


def _migrate(using: str, verbosity: int, stdout: Any = None, **kwargs: object) -> None:
    if using == setting("DATABASE") and integration.app.migrate() and verbosity:
        (stdout or sys.stdout).write(f"Migrated the {integration.app.schema} schema.\n")
