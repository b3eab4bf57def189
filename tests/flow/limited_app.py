"""A worker whose workflow writes to the ledger when it enters and leaves its step."""

import os
import time

import dbos_pg as dbos
from tests.support.ledger_app import app, ledger

WORKER = os.environ["WORKER_NAME"]


@dbos.step
def occupy(group):
    ledger.record(WORKER, "enter", group)
    ledger.wait_while_held(WORKER, "enter")
    time.sleep(0.01)
    ledger.record(WORKER, "leave", group)


@app.workflow(name="job")
def job(group):
    occupy(group)
