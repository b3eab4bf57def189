"""Which ticks are fired, with the test in the worker's place. Every schedule is hourly."""

import pytest

from tests.schedules.helpers import due_spans, fire_at, hours_fired, move_clock_to, utc
from tests.sql.engine import Worker, age_lease, call, contents, rows, stored, value

DAY = "2030-01-01"


@pytest.fixture
def worker(db):
    """In touch since 00:30, when the schedules "skips" and "catches up" were made."""
    move_clock_to(db, f"{DAY} 00:30")
    worker = Worker(db, "worker")
    call(db, "create_schedule", "skips", "job", "@hourly")
    call(db, "create_schedule", "catches up", "job", "@hourly", automatic_backfill=True)
    return worker


def listed(db, name):
    return rows(db, "select * from dbos.schedules where name = %s", name)[0]


def test_ticks_with_no_worker_in_touch_need_automatic_backfill(db, worker):
    fire_at(db, f"{DAY} 01:30")
    call(db, "retire_worker", worker.id)
    move_clock_to(db, f"{DAY} 03:30")
    successor = Worker(db, "successor")
    # Declared again at launch, with the default zone spelled out.
    options = {"automatic_backfill": True, "replace": True}
    call(db, "create_schedule", "catches up", "job", "@hourly", "UTC", **options)
    fire_at(db, f"{DAY} 04:30")
    assert hours_fired(db, "skips") == [1, 4]

    # A worker that thaws may keep house before its heartbeat.
    age_lease(db, successor)
    fire_at(db, f"{DAY} 06:30")
    successor.heartbeat()
    fire_at(db, f"{DAY} 07:30")
    assert hours_fired(db, "skips") == [1, 4, 7]
    assert hours_fired(db, "catches up") == [1, 2, 3, 4, 5, 6, 7]


def test_a_rolling_deploy_misses_no_tick(db, worker):
    move_clock_to(db, f"{DAY} 01:00:01")
    Worker(db, "successor")
    call(db, "retire_worker", worker.id)
    fire_at(db, f"{DAY} 01:00:02")
    assert hours_fired(db, "skips") == [1]


def test_pausing_changing_and_deleting_stop_even_ticks_that_are_worked_out(db, worker):
    for name in ("changed", "deleted"):
        call(db, "create_schedule", name, "job", "@hourly")
    move_clock_to(db, f"{DAY} 01:30")
    stale = due_spans(db)
    call(db, "pause_schedule", "skips")
    call(db, "pause_schedule", "catches up")
    call(db, "update_schedule", "changed", "0 */2 * * *", context={"n": 1})
    call(db, "delete_schedule", "deleted")
    assert [value(db, "fire_schedule", span) for span in stale] == [False] * 4

    call(db, "create_schedule", "skips", "job", "@hourly", replace=True)
    fire_at(db, f"{DAY} 02:30")
    assert (listed(db, "skips").status, listed(db, "skips").next_fire_at) == ("PAUSED", None)
    call(db, "resume_schedule", "skips")
    call(db, "resume_schedule", "catches up")
    fire_at(db, f"{DAY} 03:30")
    names = ("skips", "catches up", "changed", "deleted")
    assert [hours_fired(db, name) for name in names] == [[3], [1, 2, 3], [2], []]
    assert listed(db, "changed").last_fired_at == utc(f"{DAY} 02:00")
    assert listed(db, "changed").next_fire_at == utc(f"{DAY} 04:00")
    assert [run.input for run in worker.claim() if "changed" in run.workflow_id] == [
        '{"positionalArgs":["2030-01-01T02:00:00.000Z",{"n":1}],"namedArgs":{}}'
    ]


def test_every_change_rolls_back_and_a_trigger_is_a_run_of_its_own(db, worker):
    before = contents(db)
    with db.transaction(force_rollback=True):
        call(db, "create_schedule", "new", "job", "@daily")
        call(db, "update_schedule", "skips", "@daily")
        call(db, "pause_schedule", "skips")
        call(db, "backfill_schedule", "skips", "2020-01-01", "2020-02-01")
        first, second = (value(db, "trigger_schedule", "skips") for _ in range(2))
        call(db, "delete_schedule", "skips")
        assert first != second
        assert first.startswith("sched-skips-trigger-2030-01-01T00:30:")
        run = stored(db, first)
        assert (run.status, run.schedule_name, run.application_name) == (
            "ENQUEUED",
            "skips",
            "shop",
        )
    assert contents(db) == before


def test_a_backfill_fires_past_ticks_between_its_ends_once_it_can(db, worker):
    call(db, "register_queue", "jobs", application="shop")
    call(db, "update_schedule", "skips", queue_name="jobs")
    call(db, "pause_schedule", "skips")
    call(db, "update_queue", "jobs", partition_concurrency=1)
    move_clock_to(db, f"{DAY} 06:30")
    call(db, "backfill_schedule", "skips", f"{DAY} 01:00Z", f"{DAY} 04:00Z")
    call(db, "backfill_schedule", "skips", f"{DAY} 05:00Z", "infinity")
    call(db, "backfill_schedule", "skips", "20000-01-01", "infinity")
    fire_at(db, f"{DAY} 06:31")
    assert "needs a partition_key" in listed(db, "skips").error

    call(db, "update_queue", "jobs", partition_concurrency=None)
    fire_at(db, f"{DAY} 07:30")
    assert hours_fired(db, "skips") == [2, 3, 6]
    assert (listed(db, "skips").error, listed(db, "skips").is_backfilling) == (None, False)


def test_a_backfill_does_not_fire_a_tick_again(db, worker):
    fire_at(db, f"{DAY} 01:30")
    assert hours_fired(db, "skips") == [1]

    call(db, "backfill_schedule", "skips", "2029-12-31 23:30Z", f"{DAY} 01:30Z")
    fire_at(db, f"{DAY} 01:31")
    runs = rows(db, "select workflow_uuid from dbos.workflow_status where schedule_name = 'skips'")
    assert len(runs) == 2
    assert hours_fired(db, "skips") == [0, 1]


def test_automatic_backfill_goes_on_from_where_an_official_worker_stopped(db, worker):
    # As a row is that was there before dbos_pg was installed.
    db.execute(
        "update dbos.workflow_schedules set fired_until = null, last_fired_at = %s",
        ["2029-12-31T22:00:00+00:00"],
    )
    fire_at(db, f"{DAY} 01:30")
    assert (hours_fired(db, "skips"), hours_fired(db, "catches up")) == ([1], [23, 0, 1])
