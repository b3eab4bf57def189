"""The apps that are launched in this process, oldest first."""

import os
from typing import cast

from dbos_pg.api.messaging import Messaging
from dbos_pg.run.definition import Definition
from dbos_pg.run.run import Run
from dbos_pg.worker.worker import Worker

launched: dict[Worker, Messaging] = {}
# For each workflow of an app that has a connection source, that app and its version.
unlaunched_homes: dict[Definition, tuple[Messaging, str | None]] = {}

os.register_at_fork(after_in_child=launched.clear)


def worker_of(run: Run) -> Worker:
    """Every host is a worker, or stands in for one."""
    return cast(Worker, run.host)
