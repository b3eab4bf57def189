import os
import time

import dbos_pg as dbos
from dbos_pg.contrib.django import app, transaction
from shop.models import Invoice, Order


@transaction
def write_invoice(order_id: int) -> int:
    invoice = Invoice.objects.create(order_id=order_id)
    print(f"wrote invoice {invoice.pk}", flush=True)
    return invoice.pk


@dbos.step(max_attempts=3)
def ship(order_id: int) -> None:
    print("calling the courier", flush=True)
    time.sleep(float(os.environ.get("COURIER_SECONDS", 1)))
    Order.objects.filter(pk=order_id).update(is_shipped=True)


@app.workflow
def fulfil(order_id: int) -> int:
    invoice_id = write_invoice(order_id)
    ship(order_id)
    return invoice_id
