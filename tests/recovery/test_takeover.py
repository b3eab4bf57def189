"""A worker dies or freezes, and another finishes its workflows."""

import signal

from tests.recovery.orders import BOTH_KINDS

SHORT_LEASE = 1.5


def test_a_killed_workers_workflows_are_taken_over_without_waiting_for_its_lease(
    orders, ledger, spawn_worker, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue()
    victim = spawn_worker("a")
    ledger.wait_for("a", "charge", count=2)
    launch_worker("b")
    victim.kill()

    orders.assert_ran(ids, reserve="a", charge="ab", ship="b")
    assert orders.distinct("attempts") == {2}
    keys = {(entry.workflow_id, entry.detail) for entry in ledger.entries(event="charge")}
    assert len(keys) == len(ids)


def test_no_recorded_step_runs_again_when_busy_workers_are_killed(
    orders, ledger, spawn_worker, launch_worker
):
    orders.enqueue(BOTH_KINDS * 150)
    for name in "ab":
        # Held at its last step, it cannot finish everything before the signal arrives.
        ledger.hold(name, "ship")
        victim = spawn_worker(name, executor_id="node-1")
        ledger.wait_for(name, "ship")
        victim.kill()
        victim.wait()
    launch_worker("c", executor_id="node-1")

    orders.assert_no_recorded_step_ran_again()
    assert max(orders.distinct("attempts")) > 1


def test_a_steps_attempt_count_survives_a_crash(orders, ledger, spawn_worker, launch_worker):
    ledger.hold("a", "attempt 2")
    orders.enqueue(["declined_order"])
    victim = spawn_worker("a", executor_id="node-1")
    ledger.wait_for("a", "attempt 2")
    victim.kill()
    victim.wait()
    launch_worker("b", executor_id="node-1")

    orders.wait_until_finished("ERROR")
    assert [(entry.worker, entry.event) for entry in ledger.entries()] == [
        ("a", "attempt 1"),
        ("a", "attempt 2"),
        ("b", "attempt 2"),
        ("b", "attempt 3"),
    ]
    assert orders.distinct("error ->> 'message'") == {"declined at attempt 3"}


def test_a_frozen_worker_loses_its_workflows_and_cannot_write_when_it_thaws(
    orders, ledger, spawn_worker, launch_worker
):
    ledger.hold("a", "charge")
    ledger.hold("b", "charge")
    ids = orders.enqueue()
    frozen = spawn_worker("a", lease=SHORT_LEASE)
    ledger.wait_for("a", "charge", count=2)
    frozen.send_signal(signal.SIGSTOP)
    successor = launch_worker("b")
    ledger.wait_for("b", "charge", count=2)

    ledger.release("a")
    frozen.send_signal(signal.SIGCONT)
    ledger.wait_for("a", "left", count=2)
    assert orders.recorded_step_ids() == {0}
    assert orders.distinct("status") == {"PENDING"}

    ledger.release("b")
    orders.assert_ran(ids, reserve="a", charge="ab", ship="b")

    # It lost those workflows, but it is still a worker.
    successor.shutdown()
    orders.assert_ran(orders.enqueue(), reserve="a", charge="a", ship="a")


def test_a_worker_with_a_blocked_loop_and_no_free_thread_keeps_its_workflows(
    orders, ledger, spawn_worker, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue(["order"])
    spawn_worker("a", lease=SHORT_LEASE, max_threads=1, pool_size=1)
    ledger.wait_for("a", "charge")
    ids += orders.enqueue(["blocking_order"])
    ledger.wait_for("a", "charge", count=2)
    launch_worker("b", lease=SHORT_LEASE)

    orders.wait_for_heartbeats(SHORT_LEASE + 0.5, workers=2)
    ledger.release()
    orders.assert_ran(ids, reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {1}


def test_only_a_launch_with_its_executor_id_recovers_an_unregistered_executors_workflow(
    orders, db, launch_worker
):
    ids = orders.enqueue()
    db.execute("update dbos.workflow_status set status = 'PENDING', executor_id = 'node-1'")
    bystander = launch_worker("a", lease=SHORT_LEASE)
    orders.wait_for_heartbeats(0, workers=1)
    bystander.shutdown()
    assert orders.distinct("executor_id") == {"node-1"}

    launch_worker("b", executor_id="node-1")
    orders.assert_ran(ids, reserve="b", charge="b", ship="b")


def test_a_launch_leaves_alone_what_a_live_worker_of_the_same_executor_id_holds(
    orders, ledger, launch_worker
):
    ledger.hold("a", "charge")
    ids = orders.enqueue()
    launch_worker("a", executor_id="node-1")
    ledger.wait_for("a", "charge", count=2)
    launch_worker("b", executor_id="node-1")

    ledger.release()
    orders.assert_ran(ids, reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {1}
