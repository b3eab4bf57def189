"""Schedules under real workers."""

from datetime import datetime

import pytest

import dbos_pg as dbos
from tests.schedules.helpers import advance_to, fired, hours_fired, move_clock_to, utc
from tests.support import wait_until
from tests.workflows.helpers import recorded_steps


def test_three_workers_fire_each_tick_once_across_both_clock_changes(make_app, db):
    crons = {
        "skipped": "30 2 * * *",
        "skipped6": "0 30 2 * * *",
        "repeated": "30 1 * * *",
        "repeated6": "0 30 1 * * *",
        "interval": "15 * * * *",
        "interval6": "0 15 * * * *",
    }
    ran = []

    @dbos.workflow
    def note(scheduled_time: datetime, name):
        ran.append((name, scheduled_time))

    move_clock_to(db, "2030-03-10 06:00")
    for _ in range(3):
        app = make_app()
        app.register(note)
        for name, cron in crons.items():
            app.schedule(name, note, cron, timezone="America/New_York", context=name)
        app.launch()

    for time in ("06:40", "07:05", "07:40"):
        advance_to(db, f"2030-03-10 {time}")
    db.execute("select dbos.pause_schedule(name) from dbos.schedules")
    move_clock_to(db, "2030-11-03 05:00")
    db.execute("select dbos.resume_schedule(name) from dbos.schedules")
    for time in ("05:40", "06:20", "06:40", "07:40"):
        advance_to(db, f"2030-11-03 {time}")
    wait_until(app.is_drained)

    for name, ticks in {
        "skipped": "03:00-04 02:30-05",
        "repeated": "01:30-05 01:30-04",
        "interval": "01:15-05 03:15-04 01:15-04 01:15-05 02:15-05",
    }.items():
        assert [tick[11:16] + tick[19:22] for tick in fired(db, name)] == ticks.split()
        assert fired(db, f"{name}6") == fired(db, name)
    assert sorted(ran) == sorted(
        (name, datetime.fromisoformat(tick)) for name in crons for tick in fired(db, name)
    )


def test_a_workflow_that_cannot_take_a_tick_is_refused():
    app = dbos.DBOS("shop")
    for function in (lambda: None, lambda time: None, lambda time, context, more: None):
        with pytest.raises(dbos.InvalidArgument, match=r"\(scheduled_time, context\)"):
            app.schedule("s", dbos.workflow(name="job")(function), "@daily")
    for function in (lambda *tick: None, lambda time, context, more=1: None):
        app.schedule("s", dbos.workflow(name="job")(function), "@daily")


def test_a_backfilled_run_takes_its_workflows_format(make_app, db):
    app = make_app(serializer=["portable_json", "py_pickle"])

    @app.workflow(serialization="py_pickle")
    def report(scheduled_time, context):
        return scheduled_time, context, 1j

    app.schedule("report", report, "@yearly", context={"to": "Ada"})
    with app:
        app.backfill_schedule("report", utc("2020-01-01"), utc("2022-01-01"))
        [tick] = wait_until(lambda: fired(db, "report"))
        run = app.retrieve_workflow(f"sched-report-{tick}")
        assert run.result() == (utc("2021-01-01"), {"to": "Ada"}, 1j)


def test_a_workflows_calls_on_schedules_are_not_repeated_by_a_replay(app, db, crash_once):
    job = app.workflow(name="job")(lambda scheduled_time, context: context)
    seen = []

    @app.workflow
    def manage():
        app.create_schedule("s", job, "@yearly")
        app.update_schedule("s", context=7)
        app.pause_schedule("s")
        seen.append((app.list_schedules(), app.trigger_schedule("s")))
        app.resume_schedule("s")
        app.backfill_schedule("s", utc("2020-02-01"), utc("2020-03-01"))
        app.delete_schedule("s")
        crash_once()

    with app:
        handle = manage.start()
        handle.result()
        ([schedule], run_id), replayed = seen
        assert replayed == ([schedule], run_id)
        assert (schedule.status, app.retrieve_workflow(run_id).result()) == ("PAUSED", 7)
    assert len(recorded_steps(db, handle)) == 8


def test_only_the_latest_version_overwrites_a_declared_schedule(make_app):
    def launch(version, cron):
        app = make_app(version=version)
        app.workflow(name="bill")(lambda scheduled_time, context: None)
        app.schedule("billing", "bill", cron)
        with app:
            return app.list_schedules()[0].cron

    assert launch("v1", "0 1 1 1 *") == "0 1 1 1 *"
    assert launch("v2", "0 2 1 1 *") == "0 2 1 1 *"
    assert launch("v1", "0 1 1 1 *") == "0 2 1 1 *"


def test_three_workers_keep_runs_apart(make_app, db, database_url, request):
    @dbos.workflow
    def held(scheduled_time: datetime, context):
        dbos.recv(timeout=None)

    move_clock_to(db, "2030-01-01 00:30")
    for _ in range(3):
        app = make_app()
        app.register(held)
        app.schedule("skip", held, "@hourly", overlap="skip")
        app.schedule("wait", held, "@hourly", overlap="wait")
        app.launch()
    client = dbos.Client(database_url, app.name)
    request.addfinalizer(client.close)
    client.create_schedule("cancel", "held", "@hourly", overlap="skip")
    client.update_schedule("cancel", overlap="cancel")
    for bad in ("never", True):
        with pytest.raises(dbos.InvalidArgument, match="overlap"):
            client.update_schedule("cancel", overlap=bad)

    for hour in (1, 2, 3):
        advance_to(db, f"2030-01-01 0{hour}:10")
    assert [(each.overlap, each.skipped_ticks) for each in client.list_schedules()] == [
        ("cancel", 0),
        ("skip", 2),
        ("wait", 1),
    ]
    assert [hours_fired(db, name) for name in ("cancel", "skip", "wait")] == [[1, 2, 3], [1], [1]]
    assert len(client.list_workflows(status="CANCELLED")) == 2

    client.send("sched-wait-2030-01-01T01:00:00+00:00", "go")
    wait_until(lambda: hours_fired(db, "wait") == [1, 2])
