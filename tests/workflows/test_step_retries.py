import asyncio
from datetime import timedelta

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column


@pytest.fixture
def start_step(app, flavour):
    """Launches the app, and starts a workflow whose one step is `body`."""

    def start_step(body, **options):
        step = dbos.step(**{"retry_interval": 0, **options})(flavour(body))

        @app.workflow
        @flavour
        def checkout():
            return (yield step())

        app.launch()
        return checkout.start()

    return start_step


def test_a_step_is_retried_until_it_succeeds(start_step, db):
    seen = []

    def charge():
        status = dbos.step_status()
        seen.append((status.attempt, status.max_attempts))
        if status.attempt < 3:
            raise ConnectionError
        return "paid"

    assert start_step(charge, max_attempts=5).result() == "paid"
    assert seen == [(1, 5), (2, 5), (3, 5)]
    assert column(db, "select attempts from dbos.steps") == [3]


def test_the_last_error_is_the_steps_error(start_step):
    def charge():
        raise ConnectionError(f"attempt {dbos.step_status().attempt}")

    with pytest.raises(ConnectionError, match="attempt 3"):
        start_step(charge, max_attempts=3).result()


def test_should_retry_ends_the_attempts_early(start_step):
    errors = [ConnectionError(), PermissionError(), ConnectionError()]

    def charge():
        raise errors.pop(0)

    handle = start_step(
        charge, max_attempts=5, should_retry=lambda error: isinstance(error, ConnectionError)
    )
    with pytest.raises(PermissionError):
        handle.result()


def test_the_count_and_the_key_survive_a_crash(start_step, crash_once):
    attempts, keys = [], set()

    def charge():
        attempts.append(dbos.step_status().attempt)
        keys.add(dbos.idempotency_key())
        if attempts[-1] == 2:
            crash_once()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        start_step(charge, max_attempts=3).result()
    assert attempts == [1, 2, 2, 3]
    assert len(keys) == 1


def test_pauses_grow_up_to_their_cap(start_step, db):
    def charge():
        if dbos.step_status().attempt < 4:
            raise ConnectionError

    handle = start_step(
        charge,
        max_attempts=4,
        retry_interval=timedelta(hours=1),
        backoff=3,
        max_retry_interval=5 * 3600,
    )
    query = """
        select round((retry_at - dbos._now_ms()) / 3600000.0)::int
        from dbos.step_failures where failures = %s"""
    elapsed = 0
    for failures, hours in enumerate([1, 3, 5], start=1):
        assert wait_until(lambda failures=failures: column(db, query, failures)) == [hours]
        elapsed += hours
        set_clock_offset(db, timedelta(hours=elapsed))
    handle.result(timeout=20)


def test_keys_differ_between_steps_and_workflows(app):
    @app.workflow
    def checkout():
        return [dbos.run_step("key", dbos.idempotency_key) for _ in range(12)]

    with app:
        keys = [key for id in ("w", "w1", "w-1") for key in checkout.options(workflow_id=id)()]
    assert len(set(keys)) == 36


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("max_attempts", 0),
        ("max_attempts", "3"),
        ("retry_interval", -1),
        ("retry_interval", "1s"),
        ("retry_interval", float("nan")),
        ("max_retry_interval", -1),
        ("backoff", -1),
        ("backoff", "2"),
        ("should_retry", True),
        ("should_retry", ConnectionError),
        ("should_retry", asyncio.sleep),
        ("name", " "),
        ("name", "x" * 513),
        ("name", "a\0"),
    ],
    ids=lambda value: repr(value)[:15],
)
def test_a_bad_option_is_refused_by_name(option, value):
    with pytest.raises(dbos.InvalidArgument, match=option):
        dbos.step(**{option: value})(lambda: None)
