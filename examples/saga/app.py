"""A saga: each order has an undo, and a failure runs the undos in reverse."""

from dataclasses import dataclass

import dbos_pg as dbos
from examples.saga.suppliers import SUPPLIERS, Refused

app = dbos.DBOS("travel", strict=True)


@dataclass
class Trip:
    city: str
    card: str


@dbos.step(max_attempts=3, should_retry=lambda error: not isinstance(error, Refused))
def order(supplier: str, reference: str, item: str) -> None:
    SUPPLIERS[supplier].order(reference, item)


@dbos.step(max_attempts=20)
def cancel(supplier: str, reference: str) -> None:
    SUPPLIERS[supplier].cancel(reference)


@app.workflow
def place_order(supplier: str, reference: str, item: str) -> None:
    order(supplier, reference, item)


@app.workflow
def book_trip(trip: Trip) -> str:
    reference = dbos.workflow_id()
    asked = []
    try:
        for supplier, item in [("airline", trip.city), ("hotel", trip.city), ("bank", trip.card)]:
            # Noted first, since an order that times out may still have gone through.
            asked.append(supplier)
            # The timeout is the child's: a workflow that is itself cancelled can undo nothing.
            place_order.options(timeout=60)(supplier, reference, item)
    # Not `finally` or a bare `except`, which also run when a waiting workflow is unloaded.
    except Exception:
        for supplier in reversed(asked):
            cancel(supplier, reference)
        raise
    return reference
