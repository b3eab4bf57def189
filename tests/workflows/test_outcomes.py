"""What ends a workflow, what does not, and what its callers hear."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.workflows.helpers import PARKED, as_sync, recorded_steps


def test_an_exception_is_the_outcome(app, client, flavour):
    runs = []

    @app.workflow
    @flavour
    def fail():
        runs.append(1)
        raise KeyError("sku")

    with app:
        handle = fail.start()
        for caller in (handle, client.retrieve_workflow(handle.workflow_id)):
            with pytest.raises(KeyError, match="sku"):
                caller.result()
        assert handle.status().status == "ERROR"
    assert runs == [1]


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_any_other_exit_is_logged_and_recovered(app, db, flavour, kind, caplog):
    attempts = []

    @dbos.step
    @flavour
    def charge():
        attempts.append(dbos.step_status().attempt)
        if len(attempts) == 1:
            raise kind
        return "paid"

    @app.workflow
    @flavour
    def checkout():
        # Going on from here would leave a gap in the record.
        with contextlib.suppress(BaseException):
            return (yield charge())

    with app:
        handle = checkout.options(workflow_id="order-7").start()
        assert handle.result(timeout=20) == "paid"
        assert handle.status().attempts == 2
    assert attempts == [1, 1]
    assert "order-7" in caplog.text


def test_a_cancelled_run_makes_no_more_durable_calls(app, db, flavour, held_step, gate):
    ran, stops, ended = [], [], []
    cancel = app.cancel_workflow if flavour is as_sync else app.cancel_workflow_async

    @dbos.step
    @flavour
    def note():
        ran.append(1)

    @app.workflow
    @flavour
    def stubborn():
        with contextlib.suppress(BaseException):
            yield held_step()
        for call in (note, note, lambda: cancel("other")):
            try:
                yield call()
            except BaseException as stop:
                stops.append(stop)
        ended.append(1)
        return "discarded"

    with app:
        handle = stubborn.start()
        gate.wait_for_arrivals()
        handle.cancel()
        with pytest.raises(dbos.WorkflowCancelled):
            handle.result()
        gate.open()
        wait_until(lambda: ended)
    assert ran == []
    assert [isinstance(stop, Exception) for stop in stops] == [False] * 3
    assert db.execute("select status, output from dbos.workflows").fetchall() == [
        ("CANCELLED", None)
    ]


def test_a_run_that_loses_the_race_reports_the_stored_outcome(app, db, gate):
    @app.workflow
    def slow():
        gate.enter()
        return "mine"

    with app:
        handle = slow.start()
        gate.wait_for_arrivals()
        db.execute("""
            select dbos.finish_workflows(jsonb_agg(jsonb_build_object(
                'workflow_id', workflow_uuid, 'token', owner_xid, 'output', '"theirs"')))
            from dbos.workflow_status""")
        gate.open()
        assert handle.result() == "theirs"


def test_a_row_deleted_while_awaited_is_not_found(app, db, flavour, held_step, gate):
    @app.workflow
    @flavour
    def slow():
        yield held_step()

    with app, ThreadPoolExecutor() as threads:
        handle = slow.start()
        waiting = threads.submit(handle.result, timeout=20)
        gate.wait_for_arrivals()
        db.execute("delete from dbos.workflow_status")
        with pytest.raises(dbos.WorkflowNotFound):
            waiting.result()
        with pytest.raises(dbos.WorkflowNotFound):
            handle.status()
        gate.open()


def test_a_workflow_that_keeps_crashing_is_parked_until_resumed(app, flavour):
    runs = []

    @app.workflow(max_recovery_attempts=1)
    @flavour
    def fragile():
        runs.append(1)
        if len(runs) <= 2:
            raise SystemExit
        return "done"

    with app:
        handle = fragile.start()
        with pytest.raises(dbos.WorkflowParked, match="max_recovery_attempts"):
            handle.result()
        assert (handle.status().status, len(runs)) == (PARKED, 2)
        assert app.resume_workflow(handle.workflow_id) == "resumed"
        assert handle.result() == "done"
        assert app.resume_workflow(handle.workflow_id) == "already_finished"
        assert app.cancel_workflow(handle.workflow_id) == "already_finished"


def test_a_resumed_workflow_goes_on_from_its_last_step(app, db, flavour, held_step, gate):
    charges = []

    @dbos.step
    @flavour
    def charge():
        charges.append(1)
        return len(charges)

    @app.workflow
    @flavour
    def checkout():
        receipt = yield charge()
        yield held_step()
        return receipt

    with app:
        handle = checkout.start()
        gate.wait_for_arrivals()
        assert app.cancel_workflow(handle.workflow_id) == "cancelled"
        assert app.resume_workflow(handle.workflow_id) == "resumed"
        gate.open()
        assert handle.result() == 1
    assert recorded_steps(db, handle) == [(0, "charge", 1), (1, "hold", None)]


def test_a_failure_is_logged_with_its_traceback(app, caplog):
    @app.workflow
    def checkout():
        raise ValueError("declined")

    with caplog.at_level("INFO", "dbos_pg"), app:
        checkout.options(workflow_id="w").start()
        wait_until(lambda: "workflow 'w' failed" in caplog.text)
    assert "ValueError: declined" in caplog.text
