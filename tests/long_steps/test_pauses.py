from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

import dbos_pg as dbos
from dbos_pg.calls.retry_policy import Policy
from tests.support import wait_until
from tests.workflows.helpers import column


def pause_left(db):
    query = "select (retry_at - dbos._now_ms()) / 1000 from dbos.step_failures"
    return wait_until(lambda: column(db, query))[0]


def test_retry_after_sets_the_pause_and_the_cause_is_the_error(app, db, workflow_of):
    def work():
        raise dbos.RetryAfter(timedelta(days=1)) from PermissionError(dbos.step_status().attempt)

    job = workflow_of(work, max_attempts=2, max_retry_interval=1, should_retry=lambda error: False)
    with app:
        handle = job.start()
        assert 86_000 < pause_left(db) <= 86_400
        assert "Last error: PermissionError: 1" in app.explain_steps("w")[0].detail
        app.retry_now("w")
        with pytest.raises(PermissionError, match="2"):
            handle.result(30)


def test_with_no_cause_it_is_the_error_itself(app, flavour, caplog):
    @dbos.step
    @flavour
    def work():
        raise dbos.RetryAfter(5)

    @app.workflow
    @flavour
    def job():
        try:
            raise KeyError("the body's own")
        except KeyError:
            yield work()

    with app, pytest.raises(dbos.RetryAfter, match="tried again in 5 s") as caught:
        job.start().result(30)
    assert caught.value.seconds == 5
    assert "has only one attempt" in caplog.text


def test_a_transaction_records_the_cause(app):
    @dbos.transaction
    def work(connection):
        raise dbos.RetryAfter(5) from PermissionError("slow down")

    job = app.workflow(name="job")(lambda: work())
    with app, pytest.raises(PermissionError, match="slow down"):
        job()


@pytest.mark.parametrize(
    ("given", "seconds"),
    [(1.5, 1.5), (" 120 ", 120), (-3, 0), (None, None), ("Wed, 21 Oct 2015 07:28:00 GMT", 0)],
)
def test_it_takes_what_apis_give(given, seconds):
    assert dbos.RetryAfter(given).seconds == seconds


def test_it_takes_a_time():
    later = datetime.now(UTC) + timedelta(days=1)
    for given in (later, format_datetime(later, usegmt=True)):
        assert 86_000 < dbos.RetryAfter(given).seconds <= 86_400


@pytest.mark.parametrize("given", ["soon", "", "nan", float("inf"), True, datetime(2030, 1, 1)])
def test_it_refuses_anything_else(given):
    with pytest.raises(dbos.InvalidArgument, match="RetryAfter"):
        dbos.RetryAfter(given)


def test_an_absurd_pause_is_only_long(app, db, workflow_of):
    def work():
        raise dbos.RetryAfter(1e30)

    job = workflow_of(work, max_attempts=2, jitter=1)
    with app:
        job.start()
        assert pause_left(db) > 1e15
        wait_until(lambda: column(db, "select kind from dbos.waits") == ["retry"])


def test_jitter_shortens_a_back_off_and_lengthens_a_retry_after():
    policy = Policy(5, 10, max_retry_interval=15, jitter=0.5)
    usual = {policy.pause_ms(2, ConnectionError()) for _ in range(200)}
    asked = {policy.pause_ms(2, dbos.RetryAfter(100)) for _ in range(200)}
    assert 7500 <= min(usual) < 11_250 < max(usual) <= 15_000
    assert 100_000 <= min(asked) < 125_000 < max(asked) <= 150_000
    assert Policy(5, 10).pause_ms(2, dbos.RetryAfter(None)) == 20_000


def test_jitter_spreads_workflows_that_fail_together(app, db):
    @dbos.step(max_attempts=2, retry_interval=timedelta(days=100), jitter=0.5)
    def work():
        raise ConnectionError

    job = app.workflow(name="job")(lambda: work())
    query = "select (retry_at - dbos._now_ms()) / 3600000 from dbos.step_failures"
    with app:
        for _ in range(8):
            job.start()
        wait_until(lambda: len(column(db, query)) == 8)
    hours = set(column(db, query))
    assert 1199 <= min(hours) < max(hours) <= 2400


@pytest.mark.parametrize(
    "options",
    [
        {"jitter": 5},
        {"jitter": -0.1},
        {"jitter": float("nan")},
        {"jitter": timedelta(seconds=1)},
        {"stall_timeout": 0},
        {"stall_timeout": -1},
        {"stall_timeout": "1m"},
        {"at_most_once": "no"},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(dbos.InvalidArgument, match=next(iter(options))):
        dbos.step(**options)
