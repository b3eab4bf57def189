from datetime import timedelta

import pytest

from tests.sql.engine import age_lease, call, enqueue, ids, insert, result, rows, stored, value
from tests.support.clock import set_clock_offset

HOUR = 3_600_000
LARGEST = 2**63 - 1


@pytest.mark.parametrize("minutes", [-1, 1])
def test_a_budget_runs_from_a_direct_start_or_from_the_first_claim(db, worker, rival, minutes):
    skew = timedelta(minutes=minutes)
    set_clock_offset(db, skew)
    assert HOUR - 30_000 < worker.start("direct", timeout_ms=HOUR)["deadline_in_ms"] <= HOUR
    direct = stored(db, "direct")
    assert direct.workflow_deadline_epoch_ms == direct.created_at + HOUR

    enqueue(db, "queued", timeout="1 hour")
    assert stored(db, "queued").workflow_deadline_epoch_ms is None
    set_clock_offset(db, skew + timedelta(minutes=10))
    [run] = worker.claim()
    assert HOUR - 30_000 < run.deadline_in_ms <= HOUR
    queued = stored(db, "queued")
    assert queued.workflow_deadline_epoch_ms == queued.started_at_epoch_ms + HOUR

    set_clock_offset(db, skew + timedelta(minutes=20))
    age_lease(db, worker)
    rival.heartbeat()
    assert {
        run.workflow_id: stored(db, run.workflow_id).workflow_deadline_epoch_ms
        for run in rival.claim()
    } == {
        "direct": direct.workflow_deadline_epoch_ms,
        "queued": queued.workflow_deadline_epoch_ms,
    }


def test_passing_the_deadline_cancels_unless_an_outcome_came_first(db, worker):
    late, early = worker.take("late", timeout="1 hour"), worker.take("early", timeout="1 hour")
    worker.finish(early, output="1")
    assert value(db, "sweep_deadlines", "shop") == 0
    set_clock_offset(db, timedelta(hours=1))
    assert value(db, "sweep_deadlines", "shop") == 1

    row = stored(db, "late")
    assert (row.status, row.owner_xid, row.queue_name) == ("CANCELLED", None, None)
    assert row.completed_at >= row.workflow_deadline_epoch_ms
    assert "deadline" in result(db, "late").error["message"]
    assert worker.heartbeat(late) == {"late": "expired"}
    assert worker.finish(late) == "fenced"
    assert result(db, "early") == ("SUCCESS", 1, None)


def test_a_run_expires_itself_only_if_the_database_agrees(db, worker):
    worker.release(worker.take("a", timeout="1 hour"), "expired")
    [run] = worker.claim()
    set_clock_offset(db, timedelta(hours=1))
    worker.release(run, "expired")
    assert stored(db, "a").status == "CANCELLED"


def test_the_sweep_takes_bounded_batches_of_its_own_and_unowned_rows(db, other, worker):
    expired = {"workflow_deadline_epoch_ms": 1}
    insert(db, "queued", application_name="shop", **expired)
    insert(db, "delayed", status="DELAYED", delay_until_epoch_ms=LARGEST, **expired)
    insert(db, "ownerless", status="PENDING", **expired)
    insert(db, "orphaned", status="PENDING", executor_id="gone", owner_xid="gone", **expired)
    insert(db, "foreign", application_name="bank", **expired)
    assert worker.claim() == []

    with other.transaction():
        other.execute("select from dbos.workflow_status where workflow_uuid = 'queued' for update")
        assert [value(db, "sweep_deadlines", "shop", 2) for _ in range(3)] == [2, 1, 0]
    assert call(db, "keep_house", "shop")[0].again_in_ms == 1250
    assert ids(rows(db, "select * from dbos.workflows where status <> 'CANCELLED'")) == ["foreign"]


def test_housekeeping_says_when_more_is_waiting(db):
    db.execute("""
        insert into dbos.workflow_status (workflow_uuid, status, workflow_deadline_epoch_ms)
        select generate_series(1, 1001), 'ENQUEUED', 1
    """)
    assert [call(db, "keep_house", "shop")[0].again_in_ms for _ in range(2)] == [0, 1250]


def test_resuming_gives_a_fresh_budget(db, worker):
    worker.take("a", timeout="1 hour")
    set_clock_offset(db, timedelta(hours=2))
    call(db, "keep_house", "shop")
    call(db, "resume_workflow", "a")
    assert worker.claim()[0].deadline_in_ms > HOUR - 30_000


def test_a_budget_that_overflows_gives_the_largest_deadline(db, worker):
    worker.start("direct", timeout_ms=LARGEST)
    call(db, "enqueue_workflow", "job", "jobs", workflow_id="queued", timeout_ms=LARGEST)
    worker.claim()
    for workflow_id in ("direct", "queued"):
        assert stored(db, workflow_id).workflow_deadline_epoch_ms == LARGEST
    assert rows(db, "select deadline::text from dbos.workflows") == [("infinity",)] * 2


def test_a_parked_workflow_is_cancelled_at_its_deadline(db, worker):
    worker.release(worker.take("parked", timeout="1 hour"), "parked", reason="its code is broken")
    assert value(db, "sweep_deadlines", "shop") == 0
    set_clock_offset(db, timedelta(hours=1))
    assert value(db, "sweep_deadlines", "shop") == 1
    assert stored(db, "parked").status == "CANCELLED"
