"""Our side: the application "shop", and helpers for looking at what both sides wrote."""

import dbos_pg as dbos
from dbos_pg.devserver.server import SUPERUSER
from tests.support import wait_until

PARKED = "MAX_RECOVERY_ATTEMPTS_EXCEEDED"


def launch_shop(app):
    """Gives the list of items that have been packed."""
    packed = []

    @dbos.step
    def pack(item):
        packed.append(item)
        return {"item": item}

    @app.workflow
    def order(item: str):
        dbos.set_event("parcel", pack(item))
        dbos.write_stream("log", "packed")
        address = dbos.recv("address", timeout=3600)
        if address == "nowhere":
            raise LookupError("no such address")
        dbos.write_stream("log", "sent")
        dbos.close_stream("log")
        return f"{item} to {address}"

    @app.workflow
    def bill(invoice_id: str):
        invoice = app.enqueue(
            "invoice", queue="invoices", application="billing", workflow_id=invoice_id
        )
        return [dbos.get_event(invoice_id, "total", timeout=3600), invoice.result()]

    app.queue("orders")
    app.launch()
    return packed


def as_role(url, role):
    return url.replace(f"//{SUPERUSER}@", f"//{role}@")


def wait_until_listening(db, workflow_id):
    """Wait until an official `invoice` has recorded all that comes before its message."""
    query = """select from dbos.operation_outputs
        where workflow_uuid = %s and function_name = 'DBOS.sleep'"""
    wait_until(lambda: db.execute(query, [workflow_id]).rowcount)


def violations(db):
    return db.execute("select * from dbos.check_invariants()").fetchall()
