"""Workflows that write to a ledger whatever they do, and stop wherever it holds them."""

from types import SimpleNamespace

import dbos_pg as dbos

QUEUE = "orders"
STEPS = ("reserve", "charge", "ship")


def declare_workflows(app, ledger, worker):
    """Give `app` the workflows. `worker` is its name in the ledger."""
    app.queue(QUEUE)

    @dbos.step
    def act(event):
        entry = ledger.record(worker, event, dbos.idempotency_key())
        ledger.wait_while_held(worker, event)
        return entry.id

    @dbos.step
    async def act_async(event):
        entry = ledger.record(worker, event, dbos.idempotency_key())
        await ledger.wait_while_held_async(worker, event)
        return entry.id

    @dbos.step
    async def block_the_loop(event):
        return act.__wrapped__(event)

    @dbos.step(max_attempts=3, retry_interval=0.01)
    def decline():
        event = f"attempt {dbos.step_status().attempt}"
        act(event)
        raise ValueError(f"declined at {event}")

    @app.workflow(name="order")
    def order():
        try:
            return [act(event) for event in STEPS]
        finally:
            ledger.record(worker, "left")

    @app.workflow(name="order_async")
    async def order_async():
        try:
            return [await act_async(event) for event in STEPS]
        finally:
            ledger.record(worker, "left")

    @app.workflow(name="blocking_order")
    async def blocking_order():
        return [await block_the_loop(event) for event in STEPS]

    @app.workflow(name="declined_order")
    def declined_order():
        decline()

    return SimpleNamespace(order=order, order_async=order_async, act=act, act_async=act_async)
