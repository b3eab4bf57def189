import asyncio
from dataclasses import dataclass
from decimal import Decimal

import pytest

import dbos_pg as dbos


def test_a_message_in_a_task_that_nobody_looked_at_is_unread_again(app, crash_once):
    @app.workflow
    async def inbox(generation: int = 0):
        listening = asyncio.create_task(dbos.recv_async(timeout=None))
        await dbos.recv_async("go", None)
        if generation == 0:
            crash_once()
            dbos.continue_as_new(1)
        if generation == 1:
            assert await listening == "first"
            dbos.continue_as_new(2)
        return await listening

    with app:
        handle = inbox.options(workflow_id="w").start()
        app.send_bulk([("w", "first"), ("w", "second"), *[("w", None, "go")] * 3])
        assert handle.result(30) == "second"


@pytest.mark.parametrize("kind", ["step", "child"])
def test_a_call_whose_task_has_not_begun_is_in_flight(app, kind):
    async def charge(): ...

    call = dbos.step(charge) if kind == "step" else app.workflow(charge)

    @app.workflow
    async def body(is_first: bool):
        assert is_first
        task = asyncio.create_task(call())
        with pytest.raises(dbos.InvalidArgument, match="in flight"):
            dbos.continue_as_new(False)
        await task

    with app:
        body.start(True).result(30)


@dataclass
class Plan:
    price: Decimal
    child_id: str | None = None


@pytest.mark.parametrize("serializer", [None, "py_pickle"])
def test_an_instance_keeps_its_typed_input_and_the_child_that_it_names(make_app, serializer):
    app = make_app(serializer=serializer)

    @app.workflow
    def invoice():
        return "sent"

    class Billing:
        def run(self, plan: Plan, *, months: int = 0):
            if plan.child_id:
                return str(plan.price * months), app.retrieve_workflow(plan.child_id).result()
            child = invoice.start()
            child.result()
            plan.child_id = child.workflow_id
            return dbos.continue_as_new(plan, months=months + 2)

    billing = app.workflow(Billing().run, config_name="eu")
    with app:
        assert list(billing.start(Plan(Decimal("1.5"))).result(30)) == ["3.0", "sent"]


def test_a_spawned_task_may_continue(app):
    async def tick(n):
        await dbos.sleep_async(0)
        dbos.continue_as_new(n + 1)

    @app.workflow
    async def body(n: int):
        if n < 2:
            async with asyncio.timeout(60), asyncio.TaskGroup() as group:
                group.create_task(tick(n))
                await dbos.recv_async(timeout=None)
        return n

    with app:
        assert body.start(0).result(30) == 2
