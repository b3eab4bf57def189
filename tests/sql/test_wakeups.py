import pytest

from tests.sql.engine import call, enqueue, insert

WORK, RESULTS, CONTROL = "dbos_pg_work", "dbos_pg_results", "dbos_pg_control"


@pytest.fixture
def heard(db, other, worker):
    """Gives the notifications since it was last called."""
    for channel in (WORK, RESULTS, CONTROL, "marker"):
        other.execute(f"listen {channel}")

    def heard():
        # Notifications arrive in commit order, so the marker proves that no other is on its way.
        db.execute("notify marker")
        found = []
        while not found or found[-1][0] != "marker":
            found += [note[:2] for note in other.notifies(timeout=30, stop_after=1)]
        return found[:-1]

    return heard


def test_nobody_is_notified_unless_someone_asks(other, worker, heard):
    worker.finish(worker.take("a"))
    assert heard() == []
    for channel in (WORK, RESULTS):
        call(other, "want_wakeups", channel)
    worker.finish(worker.take("b"))
    assert heard() == [(WORK, ""), (RESULTS, '["b"]')]
    for channel in (WORK, RESULTS):
        call(other, "want_wakeups", channel, False)
    worker.finish(worker.take("c"))
    assert heard() == []


def test_whatever_makes_work_wakes_workers_once(db, other, worker, heard):
    run = worker.take("a")
    call(db, "cancel_workflow", enqueue(db, "b"))
    call(other, "want_wakeups", WORK)
    for act in (
        lambda: insert(db, "plain"),
        lambda: call(db, "enqueue_many", "job", '{"[]","[]"}', "jobs"),
        lambda: worker.release(run),
        lambda: call(db, "resume_workflow", "b"),
        lambda: worker.start("for-anyone", claim_id=None),
    ):
        act()
        assert heard() == [(WORK, "")]

    worker.start("owned")
    enqueue(db, "plain")
    assert heard() == []


def test_cancelling_alerts_owners_only_of_a_running_workflow(db, worker, heard):
    call(db, "cancel_workflow", enqueue(db))
    assert heard() == []
    call(db, "cancel_workflow", worker.take("a").workflow_id)
    assert heard() == [(CONTROL, "owners")]


def test_results_too_many_to_name_are_announced_without_names(db, other, heard):
    for number in range(10):
        insert(db, str(number) * 1000, workflow_deadline_epoch_ms=1)
    call(other, "want_wakeups", RESULTS)
    call(db, "sweep_deadlines", "shop")
    assert heard() == [(RESULTS, "")]
