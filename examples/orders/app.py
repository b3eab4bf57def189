"""An order is reserved, charged and shipped, whatever happens to the worker."""

from dataclasses import dataclass
from decimal import Decimal

import dbos_pg as dbos
from examples.orders import services

app = dbos.DBOS("shop", executor_id=services.WORKER_NAME, max_threads=4, strict=True)
app.queue("orders")


@dataclass
class Order:
    item: str
    price: Decimal


@dataclass
class Receipt:
    payment: str
    tracking: str


@dbos.step
def reserve(order: Order) -> str:
    return services.warehouse.request(order.item, key=dbos.idempotency_key())


@dbos.step(max_attempts=3)
def charge(order: Order) -> str:
    # A step that a crash cuts short runs again. Its key stays the same, so the bank charges once.
    return services.bank.request(f"${order.price}", key=dbos.idempotency_key())


@dbos.step(max_attempts=3)
def ship(reservation: str) -> str:
    return services.carrier.request(reservation, key=dbos.idempotency_key())


@app.workflow
def checkout(order: Order) -> Receipt:
    reservation = reserve(order)
    payment = charge(order)
    return Receipt(payment, tracking=ship(reservation))
