"""Schedules that an official client writes directly."""

from dbos import DBOSClient

from tests.schedules.helpers import advance_to, hours_fired, move_clock_to


def test_schedules_of_an_official_client_fire_or_show_why_not(app, db, database_url):
    app.workflow(name="job")(lambda scheduled_time, context: None)
    move_clock_to(db, "2030-01-01 00:30")
    app.launch()
    official = DBOSClient(system_database_url=database_url)
    try:
        for name in ("good", "cron", "zone"):
            official.create_schedule(schedule_name=name, workflow_name="job", schedule="0 * * * *")
        change = "update dbos.workflow_schedules set {} where schedule_name = '{}'"
        db.execute(change.format("schedule = '0 0 15W * *'", "cron"))
        db.execute(change.format("cron_timezone = 'Mars/Olympus'", "zone"))
        advance_to(db, "2030-01-01 01:30")
        official.pause_schedule("good")
        move_clock_to(db, "2030-01-01 02:30")
        official.resume_schedule("good")
        advance_to(db, "2030-01-01 03:30")
    finally:
        official.destroy()

    assert hours_fired(db, "good") == [1, 3]
    assert app.retrieve_workflow("sched-good-2030-01-01T03:00:00+00:00").result() is None
    cron, good, zone = app.list_schedules()
    assert ("15W" in cron.error, good.error, "Mars/Olympus" in zone.error) == (True, None, True)
