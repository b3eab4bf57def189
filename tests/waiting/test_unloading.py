"""Which runs count as only waiting."""

import asyncio
from datetime import timedelta

import psycopg
import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column


def waits(db):
    return column(db, "select workflow_uuid || ' ' || kind from dbos.waits order by 1")


def test_a_body_that_awaits_something_unrecorded_stays_loaded(app, db):
    futures = []

    @app.workflow
    async def outside_call():
        message = asyncio.create_task(dbos.recv_async(timeout=None))
        futures.append(asyncio.get_running_loop().create_future())
        answer = await futures[-1]
        message.cancel()
        return answer

    @app.workflow
    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(dbos.recv_async(timeout=None))
            group.create_task(dbos.sleep_async(3600))

    with app:
        handle = outside_call.start()
        wait_until(lambda: column(db, "select count(*) from dbos.steps") == [1])
        # It starts later and lingers longer, so the first has had its chance to be unloaded.
        grouped.options(workflow_id="grouped").start()
        wait_until(lambda: waits(db) == ["grouped message", "grouped sleep"])
        [future] = futures
        future.get_loop().call_soon_threadsafe(future.set_result, "answered")
        assert handle.result(30) == "answered"


def test_a_long_back_off_is_waited_out_unloaded(app, db):
    @dbos.step(max_attempts=2, retry_interval=600)
    def flaky():
        if dbos.step_status().attempt == 1:
            raise ConnectionError
        return dbos.step_status().attempt

    @app.workflow
    def patient():
        return flaky()

    with app:
        handle = patient.options(workflow_id="patient").start()
        wait_until(lambda: waits(db) == ["patient retry"])
        set_clock_offset(db, timedelta(minutes=11))
        assert handle.result(30) == 2


def test_a_transaction_waits_out_a_full_disk(app):
    failures = [psycopg.errors.DiskFull()]

    @dbos.transaction
    def write(connection):
        if failures:
            raise failures.pop()
        return "written"

    @app.workflow
    def persistent():
        return write()

    with app:
        assert persistent() == "written"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(("fails", "releases"), [(False, []), (True, ["w"])])
def test_a_generator_is_closed_in_the_run_that_made_it(app, fails, releases):
    closed_in, released = [], []

    def instalments():
        try:
            yield from (1, 2)
        finally:
            try:
                dbos.run_step("release", lambda: released.append(dbos.workflow_id()))
            finally:
                closed_in.append(dbos.workflow_id())

    @app.workflow
    def pay():
        remaining = instalments()
        for _ in remaining:
            if fails:
                dbos.run_step("charge", lambda: 1 / 0)
            dbos.sleep(3600)

    app.launch()
    pay.options(workflow_id="w").start()
    wait_until(lambda: closed_in)
    assert (closed_in, released) == (["w"], releases)
