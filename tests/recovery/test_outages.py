"""The database goes away, and no workflow suffers for it."""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.recovery.orders import BOTH_KINDS, Orders
from tests.support import wait_until

LEASE = 2

END_OTHER_SESSIONS = """
    select pg_terminate_backend(pid) from pg_stat_activity
    where datname = current_database() and pid <> pg_backend_pid()
"""


def test_workers_keep_their_workflows_through_a_database_crash_longer_than_their_lease(
    private_server, ledger, spawn_worker, launch_worker
):
    url = private_server.url()
    orders = Orders(url, ledger)
    ledger.hold("a", "charge")
    ledger.hold("a", "ship")
    ids = orders.enqueue()
    spawn_worker("a", database_url=url, lease=LEASE)
    ledger.wait_for("a", "charge", count=2)
    rival = launch_worker("b", database_url=url, lease=LEASE)

    private_server.stop(immediate=True)
    ledger.release("a", "charge")
    time.sleep(LEASE)  # The outage itself.
    assert ledger.entries(event="ship") == []
    private_server.start()

    orders.wait_for_heartbeats(0, workers=2)
    ledger.release()
    orders.assert_ran(ids, reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {1}
    rival.shutdown()


def test_each_step_runs_once_though_connections_keep_being_ended(orders, ledger, db, launch_worker):
    launch_worker("a", max_threads=4, max_tasks=4)
    ids = orders.enqueue(BOTH_KINDS * 30)
    for shipped in range(1, 50, 10):
        ledger.wait_for("a", "ship", count=shipped)
        db.execute(END_OTHER_SESSIONS)

    orders.assert_ran(ids, reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {1}


def test_a_worker_whose_connections_were_ended_is_not_taken_for_dead(
    orders, ledger, db, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue()
    launch_worker("a")
    ledger.wait_for("a", "charge", count=2)
    db.execute(END_OTHER_SESSIONS)
    launch_worker("b")

    # Longer than the grace that a worker with no connection gets.
    orders.wait_for_heartbeats(2, workers=2)
    ledger.release()
    orders.assert_ran(ids, reserve="a", charge="a", ship="a")


def test_a_caller_waiting_for_a_result_gets_it_though_its_connections_were_ended(
    orders, ledger, db, launch_worker
):
    ledger.hold("a", "charge")
    [workflow_id] = orders.enqueue(["order"])
    handle = launch_worker("a").retrieve_workflow(workflow_id)
    ledger.wait_for("a", "charge")
    with ThreadPoolExecutor() as threads:
        result = threads.submit(handle.result, timeout=30)
        wait_until(result.running)
        db.execute(END_OTHER_SESSIONS)
        ledger.release()
        assert len(result.result()) == 3
