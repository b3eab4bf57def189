"""A fault in the worker's own machinery strands no workflow."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.ledger_workflows import declare_workflows


@pytest.fixture
def workflows(app, ledger):
    return declare_workflows(app, ledger, "a")


@pytest.mark.parametrize("kind", ["order", "order_async"])
def test_a_start_that_finds_no_thread_to_be_had_is_recovered(
    make_app, ledger, orders, monkeypatch, kind
):
    app = make_app(max_threads=1, max_tasks=1)
    workflow = getattr(declare_workflows(app, ledger, "a"), kind)
    start_thread = threading.Thread.start

    def refuse_once(thread):
        if thread.name == "dbos_pg workflows":
            monkeypatch.undo()
            raise RuntimeError("can't start new thread")
        start_thread(thread)

    app.launch()
    monkeypatch.setattr(threading.Thread, "start", refuse_once)
    workflow.start()

    orders.assert_ran(orders.distinct("workflow_id"), reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {2}


def test_async_workflows_still_run_after_the_loop_that_launched_the_app_has_closed(
    app, workflows, orders
):
    asyncio.run(app.launch_async())

    orders.assert_ran(orders.enqueue(), reserve="a", charge="a", ship="a")


def test_a_workflow_whose_task_is_cancelled_before_it_begins_is_recovered(app, workflows, orders):
    def cancel_once(loop, coroutine, **options):
        loop.set_task_factory(None)
        task = asyncio.Task(coroutine, loop=loop, **options)
        task.cancel()
        return task

    async def main():
        async with app:
            asyncio.get_running_loop().set_task_factory(cancel_once)
            handle = await workflows.order_async.start_async()
            await handle.result_async(timeout=30)

    asyncio.run(main())
    assert orders.distinct("attempts") == {2}


def test_a_worker_that_comes_back_from_the_dead_does_not_displace_a_newer_version(
    orders, launch_worker
):
    launch_worker("a", lease=2)
    [[old_id]] = orders.query("select worker_id from dbos.worker_leases")
    launch_worker("b", version="2")
    orders.query("select dbos.retire_worker(%s)", old_id)
    orders.wait_for_heartbeats(0, workers=2)

    orders.assert_ran(orders.enqueue(), reserve="b", charge="b", ship="b")


def test_ctrl_c_during_the_grace_period_cuts_it_short(app, workflows, ledger, orders):
    @dbos.step(max_attempts=2, retry_interval=3600)
    def fail():
        raise ValueError

    @app.workflow
    def backing_off():
        fail()

    def press_ctrl_c_once_shutdown_has_begun():
        wait_until(lambda: None in orders.distinct("executor_id"))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    ledger.hold("a", "charge")
    app.launch()
    workflows.order.start()
    backing_off.start()
    ledger.wait_for("a", "charge")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor() as threads:
            threads.submit(press_ctrl_c_once_shutdown_has_begun)
            with pytest.raises(KeyboardInterrupt):
                app.shutdown()
    finally:
        signal.signal(signal.SIGINT, previous)

    assert orders.distinct("(status, executor_id)") == {("PENDING", None)}
