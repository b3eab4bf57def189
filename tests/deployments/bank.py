"""The ledger's app, with payments that write to the table `payments` in a transaction step."""

import os

import dbos_pg as dbos
from tests.support.ledger_app import app, ledger, workflows


@dbos.transaction
def debit(connection):
    connection.execute("insert into payments values (%s)", [dbos.workflow_id()])
    ledger.record(os.environ["WORKER_NAME"], "debit")
    ledger.wait_while_held(os.environ["WORKER_NAME"], "debit")


@app.workflow(name="pay")
def pay():
    workflows.act("reserve")
    debit()
    workflows.act("ship")
    return "paid"


@app.workflow(name="pay_async")
async def pay_async():
    await workflows.act_async("reserve")
    await debit_async()
    await workflows.act_async("ship")
    return "paid"


@dbos.transaction
async def debit_async(connection):
    await connection.execute("insert into payments values (%s)", [dbos.workflow_id()])
    ledger.record(os.environ["WORKER_NAME"], "debit")
    await ledger.wait_while_held_async(os.environ["WORKER_NAME"], "debit")
