"""The apps that are launched in this process, oldest first."""

import os
from typing import TYPE_CHECKING

from dbos_pg.worker.worker import Worker

if TYPE_CHECKING:
    from dbos_pg.api.app import DBOS

launched: dict[Worker, "DBOS"] = {}

os.register_at_fork(after_in_child=launched.clear)
