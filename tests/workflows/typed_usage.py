"""Checked by mypy in test_typing.py. Each `type: ignore` is a mistake that it must catch."""

from typing import assert_type

import dbos_pg as dbos

app = dbos.DBOS("shop")


@dbos.step
def charge(cents: int) -> str:
    return str(cents)


@dbos.step(max_attempts=3)
async def charge_async(cents: int) -> str:
    return str(cents)


@app.workflow
def checkout(cents: int, *, gift: bool = False) -> str:
    assert_type(dbos.run_step("charge", charge, cents), str)
    charge("1")  # type: ignore[arg-type]
    return charge(cents)


@dbos.workflow(name="other")
async def checkout_async(cents: int) -> str:
    assert_type(await dbos.run_step_async("charge", charge, cents), str)
    assert_type(await dbos.run_step_async("charge", charge_async, cents), str)
    await charge_async("1")  # type: ignore[arg-type]
    return await charge_async(cents)


def use() -> None:
    assert_type(checkout(1, gift=True), str)
    assert_type(checkout.start(1), dbos.WorkflowHandle[str])
    assert_type(checkout.options(queue="orders").start(1).result(), str)
    assert_type(checkout_async.start(1).result(), str)
    checkout("1")  # type: ignore[arg-type]
    checkout.options(queue="orders").start()  # type: ignore[call-arg]
    checkout.options(priorty=1)  # type: ignore[call-arg]


async def use_async() -> None:
    assert_type(await checkout_async(1), str)
    handle = await checkout_async.options(queue="orders").start_async(1)
    assert_type(await handle.result_async(), str)
    await checkout_async.start_async("1")  # type: ignore[arg-type]
