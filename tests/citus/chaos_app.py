"""The chaos run's app, for `dbos-pg worker`. CHAOS_DIRECTORY is where its ledgers go."""

import os
from pathlib import Path

import dbos_pg as dbos
from tests.chaos.ledger import Ledger
from tests.chaos.worker import MAX_THREADS, POOL_SIZE
from tests.chaos.workflows import APPLICATION, declare_workflows

app = dbos.DBOS(APPLICATION, lease=5, max_threads=MAX_THREADS, pool_size=POOL_SIZE)
declare_workflows(app, Ledger(Path(os.environ["CHAOS_DIRECTORY"]), f"current-{os.getpid()}"))
