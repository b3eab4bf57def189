"""`manage.py flush`, which is how a `TransactionTestCase` cleans up after each test."""

from typing import Any

from django.core.management.commands import flush

from dbos_pg.contrib.django import app
from dbos_pg.contrib.django.database import is_under_test
from dbos_pg.contrib.django.settings import setting


class Command(flush.Command):  # type: ignore[misc]
    def handle(self, **options: Any) -> None:
        super().handle(**options)
        if options["database"] != setting("DATABASE"):
            return
        if is_under_test():
            _forget_everything()
        elif options["verbosity"]:
            self.stdout.write("Workflows are kept. See `manage.py dbos workflow delete --help`.")


def _forget_everything() -> None:
    """Else the next test's worker would run what this test left."""
    for schedule in app.list_schedules():
        app.delete_schedule(schedule.name)
    while page := app.list_workflows(max_rows=1000):
        app.delete_workflows([each.workflow_id for each in page])
