"""What a tick does while a run is unfinished, with the test in the worker's place.

The schedule "s" is hourly, and was made at 00:30.
"""

from datetime import datetime

import pytest

from tests.schedules.helpers import due_spans, fire_at, hours_fired, move_clock_to, utc
from tests.sql.engine import (
    Worker,
    call,
    ids,
    insert,
    item,
    racing,
    refused,
    rows,
    stored,
    value,
    verdicts,
)

DAY = "2030-01-01"
POLICIES = ["skip", "wait", "cancel"]


@pytest.fixture
def worker(db):
    move_clock_to(db, f"{DAY} 00:30")
    return Worker(db, "worker")


@pytest.fixture
def other(connect, database_url):
    return connect(database_url)


@pytest.fixture
def running(db, worker):
    """Makes the schedule, and gives its run of 01:00, claimed."""

    def start(overlap, **settings):
        call(db, "create_schedule", "s", "job", "@hourly", overlap=overlap, **settings)
        at(db, "01:10")
        [run] = worker.claim()
        return run

    return start


def at(db, *times):
    """Fires until nothing is due, which also shows that a worker would come to rest."""
    for time in times:
        for _ in range(3):
            fire_at(db, f"{DAY} {time}")
        assert due_spans(db) == []


def run_id(hour):
    return f"sched-s-{DAY}T{hour:02}:00:00+00:00"


def listed(db):
    return rows(db, "select * from dbos.schedules")[0]


def state(db):
    """The hours that were fired, the one that waits, and how many were skipped."""
    row = listed(db)
    return hours_fired(db, "s"), row.waiting_tick and row.waiting_tick.hour, row.skipped_ticks


def drain(db, worker, time):
    """Finishes run after run, each of which must be alone, and gives their hours."""
    hours = []
    at(db, time)
    while runs := worker.claim():
        [run] = runs
        hours.append(datetime.fromisoformat(run.workflow_id.removeprefix("sched-s-")).hour)
        worker.finish(run, output="1")
        at(db, time)
    return hours


def blocked(db):
    return rows(db, "select * from dbos.problems where problem = 'schedule_blocked'")


@pytest.mark.parametrize("times", [["02:10", "03:10", "04:10"], ["04:10"]], ids=["prompt", "late"])
@pytest.mark.parametrize("overlap", [None, "skip", "wait"])
def test_ticks_during_a_run(db, worker, running, overlap, times):
    during, after = {
        None: (([1, 2, 3, 4], None, 0), [1, 2, 3, 4]),
        "skip": (([1], None, 3), [1]),
        "wait": (([1], 2, 2), [1, 2]),
    }[overlap]
    run = running(overlap)
    at(db, *times)
    assert state(db) == during
    assert listed(db).last_skipped_at == (overlap and utc(f"{DAY} 04:00"))

    worker.finish(run, output="1")
    at(db, "04:20")
    assert state(db) == (after, None, during[2])
    assert listed(db).last_fired_at == utc(f"{DAY} {after[-1]:02}:00")


def test_cancel_takes_descendants_and_starts_only_the_newest_tick(db, worker, running):
    run = running("cancel")
    insert(db, "child", status="SUCCESS", parent_workflow_id=run.workflow_id)
    insert(db, "grandchild", parent_workflow_id="child")
    at(db, "03:10")
    assert state(db) == ([1, 3], None, 1)
    statuses = [stored(db, each).status for each in (run_id(1), "child", "grandchild")]
    assert statuses == ["CANCELLED", "SUCCESS", "CANCELLED"]
    assert "schedule 's' took its place" in stored(db, run_id(1)).end_reason
    assert worker.finish(run, output="1") == "fenced"


def test_cancel_lets_a_clean_up_finish(db, worker, running):
    run = running("cancel")
    call(db, "request_cancel", run.workflow_id, "1 day")
    at(db, "02:10", "03:10")
    assert (state(db), stored(db, run_id(1)).status) == (([1], 3, 1), "PENDING")
    worker.finish(run, output="1")
    assert drain(db, worker, "03:20") == [3]


def test_cancel_does_not_wait_for_a_busy_run(db, other, running):
    running("cancel")
    move_clock_to(db, f"{DAY} 02:10")
    with other.transaction():
        other.execute("select from dbos.workflow_status for no key update")
        assert value(db, "fire_schedules", due_spans(db)) == 0
    at(db, "02:10")
    assert state(db) == ([1, 2], None, 0)


def test_a_pile_from_before_the_upgrade_is_cancelled_in_batches(db, worker):
    call(db, "create_schedule", "s", "job", "@hourly")
    db.execute(
        """insert into dbos.workflow_status (workflow_uuid, status, name, schedule_name)
        select n, 'ENQUEUED', 'job', 's' from generate_series(1, 1001) as n;
        delete from dbos.unfinished_runs"""
    )
    call(db, "update_schedule", "s", overlap="cancel")
    unfinished = "select workflow_uuid from dbos.workflow_status where status = 'ENQUEUED'"
    fire_at(db, f"{DAY} 01:10")
    assert (len(rows(db, unfinished)), listed(db).waiting_tick.hour) == (1, 1)
    at(db, "01:10")
    assert rows(db, unfinished) == [(run_id(1),)]


@pytest.mark.parametrize(
    "ending",
    [
        "select dbos.cancel_workflow(%s)",
        "select dbos.delete_workflow(%s)",
        "update dbos.workflow_status set status = 'CANCELLED' where workflow_uuid = %s",
    ],
)
def test_a_run_that_continues_or_is_parked_holds_ticks_until_it_ends(db, worker, running, ending):
    run = running("wait")
    assert verdicts(db, "continue_workflows", item(run, input="{}")) == ["done"]
    at(db, "02:01")
    assert (state(db), blocked(db)) == (([1], 2, 0), [])

    call(db, "_park", run.workflow_id, "its code changed")
    at(db, "03:10")
    [problem] = blocked(db)
    assert (state(db), problem.subject) == (([1], 2, 1), "s")
    assert f"{run_id(1)}' is parked" in problem.detail
    assert rows(db, problem.hint)

    db.execute(ending, [run.workflow_id])
    assert (drain(db, worker, "03:20"), blocked(db)) == ([2], [])
    assert rows(db, "select from dbos.unfinished_runs") == []


def test_a_slow_run_is_a_problem_once_it_stalls_or_has_taken_a_day(db, worker, running):
    run = running("skip")
    at(db, "02:20")
    assert "recorded nothing" in blocked(db)[0].detail
    worker.checkpoint(run, output="1")
    assert blocked(db) == []
    fire_at(db, "2030-01-02 02:30")
    worker.checkpoint(run, 1, output="1")
    assert "still not ended" in blocked(db)[0].detail


@pytest.mark.parametrize(
    "revival", ["retry_workflow(%s)", "rewind_workflow(%s, 0)"], ids=["retry", "rewind"]
)
def test_an_older_run_that_is_revived_holds_ticks_again(db, worker, running, revival):
    worker.finish(running("skip"), error='{"name": "Error", "message": "no"}')
    assert drain(db, worker, "02:10") == [2]
    db.execute(f"select dbos.{revival}", [run_id(1)])
    at(db, "03:10")
    assert state(db) == ([1, 2], None, 1)


def test_a_run_on_a_paused_queue_holds_ticks(db, worker):
    call(db, "register_queue", "jobs", application="shop")
    call(db, "pause_queue", "jobs")
    call(db, "create_schedule", "s", "job", "@hourly", queue_name="jobs", overlap="wait")
    at(db, "05:10")
    assert state(db) == ([1], 2, 3)


@pytest.mark.parametrize("overlap", POLICIES)
def test_a_backfill_runs_each_tick_alone_and_costs_no_live_tick(db, worker, overlap):
    move_clock_to(db, f"{DAY} 03:30")
    call(db, "create_schedule", "s", "job", "@hourly", overlap=overlap)
    for _ in range(2):
        call(db, "backfill_schedule", "s", utc(f"{DAY} 00:30"), utc(f"{DAY} 03:30"))
    assert value(db, "fire_schedules", due_spans(db)) == 2
    at(db, "04:10")
    assert state(db) == ([1], 4, 0)
    assert drain(db, worker, "04:20") == [1, 4, 2, 3]
    assert not listed(db).is_backfilling


@pytest.mark.parametrize("overlap", POLICIES)
def test_automatic_backfill_makes_up_for_an_outage_and_a_pause(db, worker, running, overlap):
    worker.finish(running(overlap, automatic_backfill=True), output="1")
    call(db, "retire_worker", worker.id)
    move_clock_to(db, f"{DAY} 04:30")
    worker = Worker(db, "successor")
    at(db, "04:30")
    call(db, "pause_schedule", "s")
    assert drain(db, worker, "06:30") == [2]
    call(db, "resume_schedule", "s")
    assert drain(db, worker, "06:40") == [3, 4, 5, 6]
    assert state(db)[1:] == (None, 0)


def test_automatic_backfill_does_not_bring_back_skipped_ticks(db, worker, running):
    run = running("skip", automatic_backfill=True)
    at(db, "03:10")
    worker.finish(run, output="1")
    assert (drain(db, worker, "03:20"), state(db)) == ([], ([1], None, 2))


@pytest.mark.parametrize("change", [{"cron": "* * * * *"}, {"automatic_backfill": False}])
def test_missed_ticks_go_with_their_cron_or_automatic_backfill(db, running, change):
    running("skip", automatic_backfill=True)
    call(db, "pause_schedule", "s")
    move_clock_to(db, f"{DAY} 04:30")
    call(db, "resume_schedule", "s")
    at(db, "04:30")
    assert listed(db).is_backfilling
    call(db, "update_schedule", "s", **change)
    assert not listed(db).is_backfilling


@pytest.mark.parametrize("makes_up", [False, True])
def test_a_pause_starts_no_waiting_tick(db, worker, running, makes_up):
    run = running("wait", automatic_backfill=makes_up)
    at(db, "02:10")
    call(db, "pause_schedule", "s")
    worker.finish(run, output="1")
    assert drain(db, worker, "02:20") == []
    call(db, "resume_schedule", "s")
    assert (drain(db, worker, "02:30"), state(db)[2]) == (([2], 0) if makes_up else ([], 1))


def test_a_waiting_tick_takes_new_settings_and_outlasts_a_fault(db, worker, running):
    call(db, "register_queue", "jobs", application="shop")
    running("wait")
    move_clock_to(db, f"{DAY} 02:10")
    [span] = due_spans(db)
    call(db, "fire_schedule", span | {"serialization": "custom", "inputs": ["old"]})
    call(db, "update_schedule", "s", queue_name="jobs", context="7", overlap="allow")
    call(db, "update_queue", "jobs", partition_concurrency=1)
    at(db, "02:20")
    assert ("partition" in listed(db).error, state(db)) == (True, ([1], 2, 0))

    call(db, "update_queue", "jobs", partition_concurrency=None)
    at(db, "02:30")
    [run] = worker.claim()
    assert run.input == f'{{"positionalArgs":["{DAY}T02:00:00.000Z",7],"namedArgs":{{}}}}'


def test_a_waiting_tick_keeps_its_format(db, worker, running):
    run = running("wait")
    move_clock_to(db, f"{DAY} 03:10")
    [span] = due_spans(db)
    call(db, "fire_schedule", span | {"serialization": "custom", "inputs": ["two", "three"]})
    worker.finish(run, output="1")
    at(db, "03:20")
    assert [(run.input, run.serialization) for run in worker.claim()] == [("two", "custom")]


@pytest.mark.parametrize("overlap", ["skip", "wait"])
def test_a_trigger_is_refused_beside_a_run_and_holds_ticks_itself(db, worker, running, overlap):
    run = running(overlap)
    with refused(db, f"its run '{run_id(1)}' is unfinished"):
        call(db, "trigger_schedule", "s")
    worker.finish(run, output="1")
    triggered = value(db, "trigger_schedule", "s")
    at(db, "02:10")
    assert ids(worker.claim()) == [triggered]


def test_a_trigger_cancels(db, worker, running):
    running("cancel")
    triggered = value(db, "trigger_schedule", "s")
    assert (ids(worker.claim()), stored(db, run_id(1)).status) == ([triggered], "CANCELLED")


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read"])
def test_of_two_racing_triggers_one_is_refused(db, other, worker, isolation):
    call(db, "create_schedule", "s", "job", "@hourly", overlap="skip")
    other.execute(f"set default_transaction_isolation = '{isolation}'")
    with racing(db, other) as behind:
        call(db, "trigger_schedule", "s")
        second = behind(call, other, "trigger_schedule", "s")
    assert second.exception().sqlstate == ("22023" if isolation == "read committed" else "40001")
    assert len(worker.claim()) == 1


def test_a_span_counts_once_however_many_workers_fire_it(db, running):
    running("skip")
    move_clock_to(db, f"{DAY} 03:10")
    assert value(db, "fire_schedules", due_spans(db) * 3) == 1
    assert state(db) == ([1], None, 2)


def test_only_a_declaration_sets_the_policy_back_unasked(db, worker):
    create = ("create_schedule", "s", "job", "@hourly")
    call(db, *create, overlap=" Skip ", declared=True)
    # As the last release launches.
    call(db, *create, application="shop", replace=True, version=worker.version)
    call(db, "update_schedule", "s", "@daily")
    assert listed(db).overlap == "skip"
    for bad in ("", "buffer"):
        with refused(db, "overlap must be one of allow, skip, wait, cancel"):
            call(db, "update_schedule", "s", overlap=bad)
        with refused(db, "overlap must be one of"):
            call(db, *create, replace=True, overlap=bad)
    call(db, *create, replace=True, declared=True)
    assert listed(db).overlap == "allow"
