"""A worker process calls fork()."""

import sys

from tests.support.processes import is_alive

FORKING_WORKER = (sys.executable, "-m", "tests.recovery.forking_worker")


def test_a_child_does_not_keep_its_killed_parent_looking_alive(
    orders, ledger, spawn_worker, launch_worker
):
    ledger.hold("a", "charge")
    parent = spawn_worker("a", command=(*FORKING_WORKER, "linger"))
    ledger.wait_for("c", "lingering")
    parent.kill()
    launch_worker("b")

    orders.assert_ran(orders.distinct("workflow_id"), reserve="a", charge="ab", ship="b")
    [child] = ledger.entries(event="lingering")
    assert is_alive(child.detail)


def test_a_child_makes_its_own_connections_and_leaves_its_parent_unharmed(
    orders, ledger, spawn_worker
):
    ledger.hold("a", "charge")
    parent = spawn_worker("a", command=(*FORKING_WORKER, "use"))
    ledger.wait_for("a", "child exited")
    ledger.release()

    assert parent.wait() == 0
    assert [(entry.event, entry.detail) for entry in ledger.entries(workflow_id=None)] == [
        ("not launched", None),
        ("read", "PENDING"),
        ("launched", "PENDING"),
        ("child exited", 0),
        ("read", "SUCCESS"),
    ]
    orders.assert_ran(orders.distinct("workflow_id"), reserve="a", charge="a", ship="a")
    assert orders.distinct("attempts") == {1}
    assert parent.log == ""
