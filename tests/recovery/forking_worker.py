"""A worker process that forks while it runs workflows. The child, "c", does as argv[1] says."""

import os
import signal
import sys
import warnings

import dbos_pg as dbos
from tests.support.ledger_app import app, ledger, workflows


def linger():
    ledger.record("c", "lingering", os.getpid())
    signal.pause()


def use_what_it_inherited():
    try:
        workflows.order.start()
    except dbos.NotLaunched:
        ledger.record("c", "not launched")
    ledger.record("c", "read", client.retrieve_workflow(handle.workflow_id).status().status)
    app.launch()
    ledger.record("c", "launched", app.retrieve_workflow(handle.workflow_id).status().status)


# From 3.12 on, Python itself warns of any fork beside threads.
warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)

with app, dbos.Client() as client:
    handle = workflows.order.start()
    client.retrieve_workflow(handle.workflow_id).status()
    ledger.wait_for("a", "charge")
    if child := os.fork():
        ledger.record("a", "child exited", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        handle.result()
        ledger.record("a", "read", client.retrieve_workflow(handle.workflow_id).status().status)
    else:
        # The child then leaves this block too, closing its copies of the app and the client.
        {"linger": linger, "use": use_what_it_inherited}[sys.argv[1]]()
