"""Each end is counted once, whatever happens to its row."""

from datetime import timedelta
from itertools import pairwise

import pytest

from tests.sql.engine import Worker, call, enqueue, insert, refused, rows, value
from tests.ui.timings_helpers import add_ends, advance, count_ends, keep_house, timings, totals

ERROR = '{"name": "Declined", "message": "no"}'


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs")
    return Worker(db, "w", lease="1 hour")


def fail(worker, run):
    assert worker.checkpoint(run, error=ERROR) == "done"
    assert worker.finish(run, error=ERROR) == "done"


def succeed(worker, run):
    assert worker.checkpoint(run, output="1") == "done"
    assert worker.finish(run, output="1") == "done"


def test_gives_counts_and_percentiles_close_to_the_true_ones(db):
    add_ends(db, "pay", 1000, wait_ms="n * 7", run_ms="n * n")
    add_ends(db, "pay", 200, status="CANCELLED")
    add_ends(db, "pay", 50, status="MAX_RECOVERY_ATTEMPTS_EXCEEDED")
    add_ends(db, "steady", 9, status="ERROR", run_ms=60020)
    count_ends(db)

    pay, steady = timings(db).values()

    assert (pay.ended, pay.succeeded, pay.failed, pay.cancelled) == (1250, 1000, 50, 200)
    assert (pay.failure_rate, steady.failure_rate) == (0.04, 1)
    found = [pay.wait_median, pay.wait_p95, pay.run_median, pay.run_p95]
    assert [each.total_seconds() for each in found] == pytest.approx([3.5, 6.65, 250, 902.5], 0.07)
    assert pay.run_total == timedelta(milliseconds=sum(n * n for n in range(1, 1001)))
    assert steady.run_median == steady.run_p95 == timedelta(milliseconds=60020)


def test_no_bucket_is_wider_than_the_stated_error(db):
    *bounds, _never = value(db, "_bucket_bounds")

    assert bounds[0] == 0
    assert all(high <= 1.15 * (low + 1) for low, high in pairwise(bounds))


def test_a_period_holds_only_its_own_ends(db):
    ages = [timedelta(days=20), timedelta(days=3), timedelta(hours=5), timedelta(minutes=30)]
    for age, next_age in zip(ages, [*ages[1:], timedelta()], strict=True):
        # In several minutes, so that some snapshots expire.
        for _ in range(3):
            add_ends(db, "pay", run_ms=int(age.total_seconds()))
            advance(db, minutes=1)
        advance(db, seconds=(age - next_age).total_seconds() - 180)
        keep_house(db)

    periods = ["1 hour", "6 hours", "7 days", "30 days"]
    assert [timings(db, period)["pay"].ended for period in periods] == [3, 6, 9, 12]
    assert timings(db, "1 hour")["pay"].run_p95 == timedelta(milliseconds=1800)
    assert timings(db, "15 minutes") == {}
    assert rows(db, "select count(*) from dbos.timing_snapshots")[0].count < 12


@pytest.mark.parametrize("period", ["0", "-1 hour", "31 days", "100000 years", None])
def test_refuses_a_period_that_it_does_not_keep(db, period):
    with refused(db, "period"):
        timings(db, period)


@pytest.mark.parametrize("is_counted_first", [False, True])
@pytest.mark.parametrize("action", ["retry_workflow", "rewind_workflow"])
def test_a_failure_that_is_run_again_counts_once(db, worker, action, is_counted_first):
    fail(worker, worker.take("a"))
    if is_counted_first:
        count_ends(db)
    call(db, action, "a", *([0] if action == "rewind_workflow" else []))
    succeed(worker, *worker.claim())
    count_ends(db)
    count_ends(db)

    assert totals(db) == {"job": (1, 1, 0), "step": (1, 1, 0)}
    assert rows(db, "select from dbos.uncounted_ends") == []


@pytest.mark.parametrize("is_counted_first", [False, True])
@pytest.mark.parametrize("action", ["delete_workflow('a')", "set_retention('1 ms')"])
def test_a_deleted_workflow_counts_once(db, worker, action, is_counted_first):
    succeed(worker, worker.take("a"))
    if is_counted_first:
        count_ends(db)
    db.execute(f"select dbos.{action}")
    advance(db, seconds=1)
    keep_house(db)
    assert rows(db, "select from dbos.workflows") == []
    count_ends(db)

    assert totals(db) == {"job": (1, 0, 0), "step": (1, 0, 0)}


def test_an_end_counts_once_if_it_is_counted_while_being_deleted(db, connect, worker):
    succeed(worker, worker.take("a"))
    advance(db, seconds=6)
    db.execute("update dbos.timing_progress set settled_until = dbos._now_ms()")
    deleter = connect(autocommit=False)
    call(deleter, "delete_workflow", "a")
    keep_house(db)
    assert totals(db) == {"job": (1, 0, 0), "step": (1, 0, 0)}
    deleter.commit()
    count_ends(db)

    assert totals(db) == {"job": (1, 0, 0), "step": (1, 0, 0)}
    assert rows(db, "select from dbos.uncounted_ends") == []


def test_a_parking_a_cancel_and_the_end_after_a_resume_each_count(db, worker):
    worker.release(worker.take("a"), "parked", reason="broken")
    call(db, "cancel_workflow", "a")
    call(db, "resume_workflow", "a")
    worker.finish(*worker.claim(), output="1")
    count_ends(db)

    assert totals(db) == {"job": (1, 1, 1)}


def test_steps_count_though_their_workflow_continues_as_new(db, worker):
    run = worker.take("a")
    worker.checkpoint(run, output="1")
    worker._write("continue_workflows", run, input="{}", serialization="portable_json")
    count_ends(db)

    assert rows(db, "select from dbos.steps") == []
    assert totals(db) == {"step": (1, 0, 0)}


def test_sleeps_and_the_copies_in_a_fork_are_no_steps(db, worker):
    run = worker.take("a")
    worker.checkpoint(run, output="1")
    worker._write("perform_steps", run, act="sleep", step_id=1, name="DBOS.sleep", duration_ms=3000)
    call(db, "fork_workflow", "a", 2, "kept")
    call(db, "fork_workflow", "a", 2, "deleted")
    call(db, "delete_workflow", "deleted")
    count_ends(db)
    count_ends(db)

    assert len(rows(db, "select from dbos.steps")) == 4
    assert totals(db) == {"step": (1, 0, 0)}


def test_counts_what_an_official_sdk_writes(db):
    now = value(db, "_now_ms")
    insert(db, "a", status="SUCCESS", created_at=-(2**63) + 1, completed_at=now)
    insert(db, "b", status="ERROR", name=None, started_at_epoch_ms=2**63 - 1, completed_at=now)
    db.execute(
        """insert into dbos.operation_outputs (
            workflow_uuid, function_id, function_name, child_workflow_id, completed_at_epoch_ms,
            retention_timestamp
        ) values ('a', 0, 'charge', null, %(now)s, 1), ('a', 1, 'child', 'b', %(now)s, 1),
            ('a', 2, 'DBOS.recv', null, %(now)s, 1)""",
        {"now": now},
    )
    count_ends(db)

    assert totals(db) == {"job": (1, 0, 0), "(other)": (0, 1, 0), "charge": (1, 0, 0)}
    assert timings(db)["charge"].run_median is None


def test_the_wait_leaves_out_a_delay_and_the_time_before_a_retry(db, worker):
    enqueue(db, "a", delay="10 minutes")
    advance(db, minutes=12)
    keep_house(db)
    fail(worker, *worker.claim())
    advance(db, minutes=20)
    call(db, "retry_workflow", "a")
    advance(db, minutes=4)
    succeed(worker, *worker.claim())
    count_ends(db)

    job = timings(db)["job"]
    assert [wait // timedelta(minutes=1) for wait in (job.wait_median, job.wait_p95)] == [2, 4]


def test_a_rerun_that_the_audit_log_lacks_has_no_wait(db, worker):
    fail(worker, worker.take("a"))
    advance(db, hours=2)
    call(db, "retry_workflow", "a")
    db.execute("delete from dbos.audit_entries")
    succeed(worker, *worker.claim())
    count_ends(db)

    job = timings(db)["job"]
    assert (job.ended, job.wait_median) == (1, None)


def test_waits_for_an_end_that_commits_late(db, connect):
    enqueue(db, "a")
    canceller = connect(autocommit=False)
    call(canceller, "cancel_workflow", "a")
    for _ in range(5):
        count_ends(db)
    canceller.commit()
    count_ends(db)

    assert totals(db) == {"job": (0, 0, 1)}


def test_a_forgotten_transaction_holds_up_the_counting_only_once(db, connect):
    enqueue(connect(autocommit=False), "uncommitted")
    add_ends(db, "pay")
    count_ends(db)
    assert totals(db) == {}

    advance(db, minutes=5)
    keep_house(db)
    add_ends(db, "pay")
    count_ends(db)

    assert totals(db) == {"pay": (2, 0, 0)}


def test_a_second_housekeeper_neither_waits_nor_counts_again(db, connect):
    add_ends(db, "pay")
    advance(db, seconds=6)
    first = connect(autocommit=False)
    keep_house(first)
    keep_house(db)
    first.commit()
    count_ends(db)

    assert totals(db) == {"pay": (1, 0, 0)}


def test_catches_up_in_batches_and_leaves_out_what_came_before_the_upgrade(db):
    insert(db, "old", status="SUCCESS", created_at=1, completed_at=2)
    for _ in range(8):
        add_ends(db, "pay", 1100)

    assert count_ends(db) >= 4
    assert totals(db) == {"pay": (8800, 0, 0)}


def test_goes_on_counting_after_the_clock_is_set_back(db):
    advance(db, days=365)
    add_ends(db, "pay")
    count_ends(db)
    advance(db, days=-365)
    keep_house(db)
    advance(db, minutes=1)
    add_ends(db, "pay")
    count_ends(db)

    assert totals(db) == {"pay": (2, 0, 0)}
    assert timings(db)["pay"].ended == 1


def test_names_past_the_limit_share_a_row_until_idle_ones_make_room(db):
    for batch in range(2):
        db.execute(
            """insert into dbos.workflow_status (workflow_uuid, name, status, completed_at)
            select gen_random_uuid(), %s || '-' || n, 'SUCCESS', dbos._now_ms()
            from generate_series(1, 600) as n""",
            [str(batch)],
        )
        count_ends(db)
    assert len(totals(db)) == 501
    assert totals(db)["(other)"] == (700, 0, 0)

    advance(db, days=33)
    keep_house(db)
    add_ends(db, "é" * 5000)
    count_ends(db)

    assert totals(db) == {"é" * 512: (1, 0, 0)}
