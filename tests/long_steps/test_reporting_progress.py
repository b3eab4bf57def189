import asyncio
import base64
import itertools
import json
import threading
import time
from dataclasses import dataclass
from datetime import date, timedelta

import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.sql.engine import verdicts
from tests.support import wait_until
from tests.workflows.helpers import PARKED, as_sync, column, wait_for_status


@dataclass
class Cursor:
    day: date
    row: int


CURSOR = Cursor(date(2025, 6, 15), 7)


def progress():
    return dbos.step_status().progress


def test_the_next_attempt_gets_the_last_value_with_its_type(app, db, workflow_of, stored):
    seen = []

    def work():
        seen.append(progress())
        if len(seen) == 1:
            cursor = Cursor(CURSOR.day, 7)
            dbos.report_progress(cursor)
            cursor.row = 99
            dbos.report_progress()
        if len(seen) < 3:
            raise ConnectionError
        return stored()

    job = workflow_of(work, max_attempts=3, retry_interval=0, progress_type=Cursor)
    with app:
        assert job.start().result(30) == ['{"day":"2025-06-15","row":7}']
    assert (seen, stored()) == ([None, CURSOR, CURSOR], [])


def test_it_outlasts_a_suspension_and_a_resume(app, db, workflow_of, stored):
    def work():
        if progress() is None:
            dbos.report_progress(0)
            raise ConnectionError
        return [progress(), dbos.step_status().attempt]

    job = workflow_of(work, max_attempts=2, retry_interval=3600)
    with app:
        handle = job.start()
        wait_until(lambda: column(db, "select kind from dbos.waits") == ["retry"])
        handle.cancel()
        app.resume_workflow("w")
        Clock(db).advance(timedelta(hours=2))
        assert handle.result(30) == [0, 2]
    assert stored() == []


def test_a_shutdown_stores_the_last_value_for_another_worker(
    app, make_app, db, workflow_of, gate, hold, stored
):
    def work():
        if progress() is None:
            dbos.report_progress(41)
            yield hold()
        return [progress(), dbos.step_status().attempt]

    job = workflow_of(work)
    app.launch()
    job.start()
    gate.wait_for_arrivals()
    app.shutdown(timeout=0)
    assert stored() == ["41"]
    # Earlier releases would begin it again from nothing.
    assert column(db, "select log_format from dbos.workflow_status") == [3]
    workflow_of(work, on=(successor := make_app()))
    with successor:
        assert successor.retrieve_workflow("w").result(30) == [41, 1]
    assert stored() == []


def test_a_run_that_crashes_stores_the_last_value(app, workflow_of, crash_once):
    def work():
        dbos.report_progress(5)
        crash_once()
        return progress()

    job = workflow_of(work)
    with app:
        assert job.start().result(30) == 5


def test_it_is_stored_at_most_once_a_second(app, db, workflow_of, until, stored):
    db.execute("""
        create table writes (at timestamptz default clock_timestamp());
        create function count_write() returns trigger language plpgsql security definer as
        'begin insert into public.writes default values; return null; end';
        create trigger counted after insert or update on dbos.step_progress
        for each row execute function count_write()
    """)
    numbers, is_enough = itertools.count(), threading.Event()

    def report_many():
        for _ in range(100):
            dbos.report_progress(next(numbers))
        return is_enough.is_set()

    def work():
        yield until(report_many)

    job = workflow_of(work)
    with app:
        began = time.monotonic()
        handle = job.start()
        wait_until(lambda: len(column(db, "select at from writes")) >= 2)
        is_enough.set()
        handle.result(30)
        assert len(column(db, "select at from writes")) <= time.monotonic() - began
    assert stored() == []


def test_a_silent_attempt_times_out_and_cannot_touch_its_successors_progress(app, gate, stored):
    seen, stopped = [], []

    @dbos.step(stall_timeout=2, max_attempts=3, retry_interval=0)
    def work():
        seen.append(progress())
        if len(seen) == 1:
            dbos.report_progress("first")
            gate.enter()
            try:
                dbos.report_progress("late")
            except BaseException as error:
                stopped.append(error)
                raise
        elif len(seen) == 2:
            dbos.report_progress("second")
            gate.open()
            wait_until(lambda: dbos.report_progress() or stopped)
            raise ConnectionError
        return stored()

    job = app.workflow(name="job")(lambda: work())
    with app:
        assert job.start().result(30) == ['"second"']
    assert seen == [None, "first", "second"]


def test_a_task_that_outlives_its_attempt_reports_to_nobody(app, stored):
    tasks, has_begun = [], asyncio.Event()

    async def report_late():
        await has_begun.wait()
        dbos.report_progress("late")

    @dbos.step(max_attempts=3, retry_interval=0)
    async def work():
        attempt = dbos.step_status().attempt
        if attempt == 3:
            return progress()
        dbos.report_progress(attempt)
        if attempt == 1:
            tasks.append(asyncio.create_task(report_late()))
        else:
            has_begun.set()
            await tasks[0]
        raise ConnectionError

    @app.workflow
    async def job():
        return await work()

    with app:
        assert job.start().result(30) == 2


def test_reports_hold_off_the_stall_timeout_but_not_the_timeout(app, workflow_of, until):
    def work():
        yield until(lambda: dbos.report_progress())

    job = workflow_of(work, stall_timeout=2, timeout=2.5)
    with app, pytest.raises(dbos.StepTimeout, match=r"ran past its timeout of 2\.5 s"):
        job.start().result(30)


def test_silence_is_a_step_timeout(app, workflow_of, hold):
    def work():
        yield hold()

    job = workflow_of(work, stall_timeout=timedelta(milliseconds=50), timeout=60)
    with app, pytest.raises(dbos.StepTimeout, match=r"'work' reported no progress.* 0\.05 s"):
        job.start().result(30)


def test_a_stale_owner_stores_nothing(app, db, gate, stored):
    @dbos.step
    def work():
        dbos.report_progress("held")
        gate.enter()
        dbos.report_progress("stale")
        gate.arrivals.append("ran to its end")
        raise ConnectionError

    job = app.workflow(name="job")(lambda: work())
    with app:
        handle = job.start()
        wait_until(stored)
        handle.cancel()
        gate.open()
        gate.wait_for_arrivals(2)
    assert stored() == ['"held"']


def test_reports_that_arrive_late_change_nothing(db, stored):
    db.execute("""select dbos.register_worker('me', 'shop', '[{"name": "job"}]', lease => '1h')""")
    db.execute("select dbos.enqueue('job', workflow_id => 'w')")
    db.execute("select dbos.claim_workflows('me', 'c1')")
    step = {"workflow_id": "w", "token": "me:c1", "step_id": 0, "name": "work"}

    def report(attempt, number, **more):
        fields = {"attempt": attempt, "report_number": number, "progress": f"{attempt}.{number}"}
        return verdicts(db, "perform_steps", step | {"act": "store_progress"} | fields | more)

    for attempt, number in (1, 5), (2, 7), (1, 9), (2, 6):
        assert report(attempt, number) == ["done"]
    assert report(3, 9, token="me:c0") == ["fenced"]
    assert stored() == ["2.7"]
    verdicts(db, "checkpoint_steps", step | {"output": "1", "has_progress": True})
    assert (report(2, 8), stored()) == (["done"], [])


@pytest.mark.parametrize(
    ("value", "kind", "message"),
    [
        (float("nan"), None, "nan"),
        ({"file": threading.Lock()}, None, "lock"),
        ("seven", Cursor, "does not fit Cursor"),
    ],
)
def test_a_bad_value_is_refused_and_the_last_one_stands(app, workflow_of, value, kind, message):
    good = CURSOR if kind else 1

    def work():
        if progress() is not None:
            return progress() == good
        dbos.report_progress(good)
        with pytest.raises(dbos.SerializationError, match=f"(?i)of step 'work'.*{message}"):
            dbos.report_progress(value)
        raise ConnectionError

    job = workflow_of(work, max_attempts=2, retry_interval=0, progress_type=kind)
    with app:
        assert job.start().result(30) is True


def test_a_value_that_would_lose_its_type_is_warned_of(app, workflow_of, caplog):
    job = workflow_of(lambda: dbos.report_progress(CURSOR))
    with app:
        job.start().result(30)
    assert "is a Cursor" in caplog.text
    assert "progress_type" in caplog.text


def test_progress_that_new_code_cannot_read_parks_it(app, make_app, workflow_of, gate, hold):
    def work():
        if progress() is None:
            dbos.report_progress(41)
            yield hold()
        return progress()

    job = workflow_of(work)
    app.launch()
    job.start()
    gate.wait_for_arrivals()
    app.shutdown(timeout=0)

    workflow_of(work, on=(changed := make_app()), progress_type=Cursor)
    with changed:
        wait_for_status(handle := changed.retrieve_workflow("w"), PARKED)
        assert "the progress of step 0 ('work') is unreadable" in handle.status().reason
    workflow_of(work, on=(mended := make_app()), progress_type=int)
    with mended:
        mended.resume_workflow("w")
        assert mended.retrieve_workflow("w").result(30) == 41


def test_it_goes_through_the_workflows_serializer(make_app, workflow_of, stored):
    class Hidden:
        name = "hidden"

        def serialize(self, value):
            return base64.b64encode(json.dumps(value).encode()).decode()

        def deserialize(self, text):
            return json.loads(base64.b64decode(text))

    def work():
        if progress() is None:
            dbos.report_progress("secret")
            raise ConnectionError
        return [progress(), *stored()]

    app = make_app(serializer=Hidden())
    job = workflow_of(work, on=app, max_attempts=2, retry_interval=0)
    with app:
        assert job.start().result(30) == ["secret", Hidden().serialize("secret")]


def test_a_nested_step_neither_gets_nor_sets_it(app, flavour, workflow_of):
    seen = []

    @dbos.step
    @flavour
    def inner():
        seen.append((dbos.step_id(), progress()))
        dbos.report_progress("inner")

    def work():
        if progress() is None:
            dbos.report_progress("outer")
        yield inner()
        handle = inner.start()
        yield handle.result() if flavour is as_sync else handle.result_async()
        if dbos.step_status().attempt == 1:
            raise ConnectionError
        return progress()

    job = workflow_of(work, max_attempts=2, retry_interval=0)
    with app:
        assert job.start().result(30) == "outer"
    assert seen == [(0, None)] * 4


@pytest.mark.parametrize("caller", ["workflow", "step"])
def test_it_is_refused_in_a_transaction(app, flavour, caller, stored):
    @dbos.transaction
    @flavour
    def batch(connection):
        dbos.report_progress(1)

    @dbos.step
    @flavour
    def work():
        yield batch()

    @app.workflow
    @flavour
    def job():
        yield batch() if caller == "workflow" else work()

    with app, pytest.raises(dbos.InvalidArgument, match="may yet be rolled back"):
        job.start().result(30)
    assert stored() == []


def test_it_is_refused_in_a_body_and_does_nothing_outside(app):
    assert dbos.step(name="work", stall_timeout=1)(dbos.report_progress)(1) is None
    job = app.workflow(name="job")(lambda: dbos.report_progress(1))
    with app, pytest.raises(dbos.InvalidArgument, match="belongs in a step"):
        job()


def test_a_status_is_still_three_numbers(app, workflow_of):
    def work():
        step_id, attempt, most = status = dbos.step_status()
        return [step_id, attempt, most, status == (0, 1, 1), status]

    job = workflow_of(work)
    with app:
        assert job.start().result(30) == [0, 1, 1, True, [0, 1, 1]]


@pytest.fixture
def cut_off(app, gate, stored):
    """A cancelled workflow "w", whose step 1 has progress. A next attempt returns what it finds."""

    @dbos.step(preemptible=True)
    def work():
        if not gate.arrivals:
            dbos.report_progress(41)
            gate.enter()
        return progress()

    @app.workflow
    def job():
        dbos.run_step("prepare", time.time)
        return work()

    app.launch()
    handle = job.options(workflow_id="w").start()
    wait_until(stored)
    handle.cancel()
    return handle


def test_a_fork_and_a_rewind_start_afresh(app, cut_off, stored):
    assert app.retrieve_workflow(app.fork_workflow("w", start_step=1)).result(30) is None
    assert stored() == ["41"]
    app.rewind_workflow("w", start_step=1)
    assert (cut_off.result(30), stored()) == (None, [])


def test_it_is_dropped_if_an_official_client_has_deleted_the_steps_before(app, db, cut_off, stored):
    db.execute("delete from dbos.operation_outputs")
    app.resume_workflow("w")
    assert (cut_off.result(30), stored()) == (None, [])


def test_a_delete_clears_it(app, cut_off, stored):
    app.delete_workflow("w")
    assert stored() == []


def test_a_retry_starts_afresh_since_the_body_may_have_cleaned_up(app, db, stored):
    seen = []

    @dbos.step(max_attempts=2, retry_interval=3600)
    async def work():
        seen.append(progress())
        if len(seen) == 1:
            dbos.report_progress(41)
            raise ConnectionError

    @dbos.step
    async def fail_once():
        while len(seen) < 2:
            if column(db, "select failures from dbos.step_failures"):
                raise LookupError
            await asyncio.sleep(0.01)

    @app.workflow
    async def job():
        await asyncio.gather(work(), fail_once())

    with app:
        handle = job.start()
        with pytest.raises(LookupError):
            handle.result(30)
        assert stored() == ["41"]
        app.retry_workflow(handle.workflow_id)
        handle.result(30)
    assert seen == [None, None]


def test_a_new_generation_starts_afresh(app, db, stored):
    @dbos.step(max_attempts=2, retry_interval=3600)
    async def work(is_last):
        if not is_last:
            dbos.report_progress(41)
            raise ConnectionError
        return [progress(), stored()]

    @app.workflow
    async def job(is_last=False):
        task = asyncio.create_task(work(is_last))
        if is_last:
            return await task
        await dbos.recv_async(timeout=None)
        task.cancel()
        await asyncio.wait([task])
        return dbos.continue_as_new(True)

    with app:
        handle = job.start()
        wait_until(stored)
        app.send(handle.workflow_id, "go on")
        assert handle.result(30) == [None, []]


def test_each_task_gets_its_own_though_they_come_in_another_order(app, make_app, gate):
    order = ["a", "b"]
    called = []

    @dbos.step
    async def work(name):
        if progress() is None:
            dbos.report_progress(name)
            await gate.enter_async()
        return progress()

    async def branch(name):
        while order[len(called)] != name:
            await asyncio.to_thread(time.sleep, 0.01)
        task = asyncio.ensure_future(work(name))
        await asyncio.to_thread(time.sleep, 0.01)
        called.append(name)
        return await task

    @dbos.workflow
    async def job():
        return await asyncio.gather(branch("a"), branch("b"))

    app.register(job)
    app.launch()
    job.options(workflow_id="w").start()
    gate.wait_for_arrivals(2)
    wait_until(lambda: len(called) == 2)
    app.shutdown(timeout=0)
    order.reverse()
    called.clear()
    (successor := make_app()).register(job)
    with successor:
        assert successor.retrieve_workflow("w").result(30) == ["a", "b"]
