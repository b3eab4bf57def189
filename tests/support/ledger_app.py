"""The app that a worker process loads. `tests.support.workers` describes it in the environment."""

import json
import os
from pathlib import Path

import dbos_pg as dbos
from tests.support.ledger import Ledger
from tests.support.ledger_workflows import declare_workflows

ledger = Ledger(Path(os.environ["LEDGER_DIRECTORY"]))
app = dbos.DBOS("shop", **json.loads(os.environ["WORKER_OPTIONS"]))
workflows = declare_workflows(app, ledger, os.environ["WORKER_NAME"])
