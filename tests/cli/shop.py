"""The app that the worker's tests run."""

import logging
import time
from pathlib import Path

import dbos_pg as dbos

app = dbos.DBOS("shop")
app.queue("orders")
app.queue("refunds")
app.queue("reports")


@dbos.step
def wait_for_file(path: str) -> None:
    logging.getLogger("shop").info("waiting for the file")
    while not Path(path).exists():
        time.sleep(0.01)


@app.workflow
def hold(path: str) -> None:
    wait_for_file(path)


@app.workflow
def greet(name: str) -> str:
    logging.getLogger("shop").info("greeting %s", name)
    return f"Hello, {name}"
