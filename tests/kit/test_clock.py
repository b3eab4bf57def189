import threading
from datetime import timedelta

import pytest

import dbos_pg as dbos

DAY = timedelta(days=1)


@pytest.fixture
def dbos_database_url(database_url):
    """The suite's own server, rather than a second one."""
    return database_url


@pytest.fixture
def app():
    return dbos.DBOS("shop")


def test_advancing_right_after_a_start_ends_a_long_sleep(app, dbos_launch, dbos_clock):
    seen = []

    @app.workflow
    def trial():
        dbos.sleep(30 * DAY)
        dbos.run_step("end", seen.append, "over")

    dbos_launch(app)
    trial.start()
    dbos_clock.advance(29 * DAY)
    assert seen == []
    dbos_clock.advance(DAY)
    assert seen == ["over"]


def test_one_advance_runs_every_turn_of_a_loop(app, dbos_launch, dbos_clock):
    seen = []

    @app.workflow
    async def remind():
        for day in range(100):
            await dbos.sleep_async(DAY)
            await dbos.run_step_async("remind", seen.append, day)

    dbos_launch(app)
    remind.start()
    dbos_clock.advance(5 * DAY)
    assert seen == [0, 1, 2, 3, 4]


def test_delays_timeouts_and_ticks_come_in_order(app, dbos_launch, dbos_clock):
    seen = []

    @app.workflow
    def approval():
        dbos.run_step("note", seen.append, dbos.recv(timeout=DAY / 2, default="unanswered"))

    @app.workflow
    def tick(scheduled_time, context):
        dbos.run_step("note", seen.append, "tick")

    app.schedule("daily", tick, f"0 {(dbos_clock.now().hour + 6) % 24} * * *")
    queue = app.queue("later")
    dbos_launch(app)
    approval.options(queue=queue, delay=DAY / 4).start()
    dbos_clock.advance(2 * DAY)
    assert seen == ["tick", "unanswered", "tick"]


def test_a_stuck_step_is_named_and_can_be_jumped_over(app, dbos_launch, dbos_clock):
    gate = threading.Event()

    @app.workflow
    def stuck():
        dbos.run_step("wait", gate.wait)

    dbos_launch(app)
    handle = stuck.options(workflow_id="stuck-1", timeout=DAY).start()
    with pytest.raises(TimeoutError, match="stuck-1"):
        dbos_clock.advance(DAY, timeout=0.05)
    with pytest.raises(dbos.InvalidArgument, match="negative"):
        dbos_clock.advance(-1)
    dbos_clock.jump(DAY)
    with pytest.raises(dbos.WorkflowCancelled):
        handle.result()
    gate.set()


def test_an_app_launched_elsewhere_is_refused(app, empty_database_url, dbos_launch):
    app.launch(empty_database_url)
    try:
        with pytest.raises(dbos.InvalidArgument, match="another database"):
            dbos_launch(app)
    finally:
        app.shutdown()


def test_a_rate_limit_lets_one_through_in_each_window(app, dbos_launch, dbos_clock):
    seen = []

    @app.workflow
    def mail():
        dbos.run_step("send", seen.append, "sent")

    queue = app.queue("mail", rate_limit=dbos.RateLimit(1, DAY))
    dbos_launch(app)
    for _ in range(5):
        mail.options(queue=queue).start()
    dbos_clock.advance(2.5 * DAY)
    assert len(seen) == 3
