"""Shutdown hands workflows over, and leaves nothing behind."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.ledger_workflows import declare_workflows


def test_sigterm_records_running_steps_and_hands_the_rest_over(
    orders, ledger, spawn_worker, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue()
    leaving = spawn_worker("a")
    ledger.wait_for("a", "charge", count=2)
    leaving.terminate()
    leaving.wait_for_log("shutting down")
    orders.wait_for_heartbeats(0.1, workers=1)
    late_ids = orders.enqueue()
    ledger.release()

    assert leaving.wait() == 0
    assert orders.recorded_step_ids() == {0, 1}
    assert orders.distinct("(status, executor_id)") == {("PENDING", None), ("ENQUEUED", None)}

    launch_worker("b")
    orders.assert_ran(ids, reserve="a", charge="a", ship="b")
    orders.assert_ran(late_ids, reserve="b", charge="b", ship="b")
    assert orders.distinct("attempts") == {1}


def test_a_process_exits_though_a_step_outlives_the_grace_period(orders, ledger, spawn_worker):
    ledger.hold("a", "charge")
    orders.enqueue()
    leaving = spawn_worker("a", shutdown_timeout=0.1)
    ledger.wait_for("a", "charge", count=2)
    leaving.terminate()

    assert leaving.wait(timeout=30) == 0
    assert orders.distinct("(status, executor_id)") == {("PENDING", None)}


def test_a_thread_that_outlives_the_grace_period_is_fenced(orders, ledger, launch_worker):
    ledger.hold("a", "charge")
    ledger.hold("b", "charge")
    ids = orders.enqueue()
    leaving = launch_worker("a")
    ledger.wait_for("a", "charge", count=2)
    leaving.shutdown(timeout=0.05)
    launch_worker("b")
    ledger.wait_for("b", "charge", count=2)

    ledger.release("a")
    ledger.wait_for("a", "left", count=2)
    assert orders.recorded_step_ids() == {0}

    ledger.release("b")
    orders.assert_ran(ids, reserve="a", charge="ab", ship="b")
    assert orders.distinct("attempts") == {1}


def test_a_relaunched_app_finishes_what_it_left_while_its_old_thread_is_fenced(
    orders, ledger, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue()
    app = launch_worker("a")
    ledger.wait_for("a", "charge", count=2)
    app.shutdown(timeout=0)
    app.launch()
    ledger.wait_for("a", "charge", count=4)
    ledger.release()

    orders.assert_ran(ids, reserve="a", charge="aa", ship="a")


@pytest.mark.parametrize("kind", ["order", "order_async"])
def test_starts_that_race_shutdown_are_stopped_and_none_is_lost(
    orders, ledger, app, launch_worker, kind
):
    workflow = getattr(declare_workflows(app, ledger, "a"), kind)
    accepted = []

    def start_until_refused():
        with contextlib.suppress(dbos.NotLaunched):
            while True:
                accepted.append(workflow.start().workflow_id)

    app.launch()
    with ThreadPoolExecutor() as threads:
        starters = [threads.submit(start_until_refused) for _ in range(4)]
        try:
            wait_until(lambda: len(accepted) >= 20)
        finally:
            app.shutdown()
        ran_by_then = ledger.entries()
    for starter in starters:
        starter.result()
    assert (
        orders.query("select from dbos.workflows where status = 'PENDING' and executor_id > ''")
        == []
    )

    launch_worker("b")
    orders.assert_no_recorded_step_ran_again()
    assert orders.distinct("workflow_id") >= set(accepted)
    assert ledger.entries(worker="a") == ran_by_then
    assert len(ledger.entries(event="charge")) == len(orders.distinct("workflow_id"))


def test_a_start_that_commits_during_shutdown_is_left_to_others(app, db, connect):
    ran = []

    @app.workflow
    def checkout():
        ran.append(1)

    def is_claiming():
        return any("dispatcher" in thread.name for thread in threading.enumerate())

    # Else the start is blocked for only 25 ms at a time, which a poll can miss.
    db.execute("alter function dbos.start_workflows reset lock_timeout")
    app.launch()
    order = checkout.options(workflow_id="order")
    holder = connect(autocommit=False)
    order.options(connection=holder).start()
    blocked = "select pid from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
    with ThreadPoolExecutor() as threads:
        try:
            start = threads.submit(order.start)
            wait_until(lambda: db.execute(blocked, [holder.info.backend_pid]).fetchall())
            assert is_claiming()
            shutdown = threads.submit(app.shutdown)
            wait_until(lambda: not is_claiming())
        finally:
            holder.rollback()
    start.result()
    shutdown.result()

    assert ran == []
    query = "select status, executor_id from dbos.workflows"
    assert db.execute(query).fetchall() == [("PENDING", None)]


def test_a_caller_waiting_at_shutdown_is_told_rather_than_left_hanging(ledger, app):
    workflows = declare_workflows(app, ledger, "a")
    ledger.hold("a", "charge")
    app.launch()
    handle = workflows.order.start()
    with ThreadPoolExecutor() as threads:
        result = threads.submit(handle.result, timeout=30)
        ledger.wait_for("a", "charge")
        app.shutdown(timeout=0)
        assert isinstance(result.exception(), dbos.NotLaunched)


def test_leaving_async_with_lets_a_step_on_the_callers_loop_be_recorded(orders, ledger, app):
    workflows = declare_workflows(app, ledger, "a")
    ledger.hold("a", "charge")

    async def main():
        async with app:
            await workflows.order_async.start_async()
            await asyncio.to_thread(ledger.wait_for, "a", "charge")
            asyncio.get_running_loop().call_later(0.2, ledger.release)
        return asyncio.all_tasks() - {asyncio.current_task()}

    assert asyncio.run(main()) == set()
    assert 1 in orders.recorded_step_ids()


def test_threads_files_and_connections_are_back_at_baseline_after_shutdown(orders, ledger, db, app):
    def sessions():
        return db.execute(
            "select pid from pg_stat_activity"
            " where datname = current_database() and backend_type = 'client backend'"
        ).fetchall()

    declare_workflows(app, ledger, "a")
    threads, files = set(threading.enumerate()), psutil.Process().num_fds()
    for _ in range(3):
        with app:
            for workflow_id in orders.enqueue():
                app.retrieve_workflow(workflow_id).result(timeout=30)

    wait_until(lambda: set(threading.enumerate()) <= threads)
    wait_until(lambda: sessions() == [(db.info.backend_pid,)])
    assert psutil.Process().num_fds() <= files
