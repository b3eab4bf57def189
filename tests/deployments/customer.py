"""A client that orders 40 payments, then 20 more when it is let go, and awaits them all."""

import contextlib
import os
from pathlib import Path

import dbos_pg as dbos
from tests.support.ledger import Ledger
from tests.support.ledger_workflows import QUEUE

ledger = Ledger(Path(os.environ["LEDGER_DIRECTORY"]))


def order(client, number):
    name, workflow_id = ("pay", "pay_async")[number % 2], f"payment-{number}"
    for _ in range(5):
        with contextlib.suppress(dbos.DatabaseUnavailable):
            return client.enqueue(name, queue=QUEUE, workflow_id=workflow_id)
    raise SystemExit(f"{workflow_id} was never accepted")


with dbos.Client(application="shop") as client:
    handles = []
    for number in range(60):
        if number == 40:
            ledger.wait_while_held("customer", "last orders")
        handles.append(order(client, number))
        print(handles[-1].workflow_id, flush=True)
    assert {handle.result(60) for handle in handles} == {"paid"}
