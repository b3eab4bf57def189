"""What an operator does after a fault, to workflows that a real worker runs."""

import asyncio
import threading

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.ui.helpers import open_dashboard
from tests.workflows.helpers import Gate, as_async, as_sync, column, wait_for_status


@pytest.mark.parametrize("flavour", [as_sync, as_async])
@pytest.mark.parametrize("state", ["suspended", "loaded", "loaded and deaf"])
def test_retry_now_makes_the_next_attempt(make_app, db, flavour, state):
    app = make_app(pool_mode="transaction" if "deaf" in state else None)
    attempts, runs, is_over = [], [], threading.Event()

    @dbos.step(max_attempts=3, retry_interval=600)
    @flavour
    def charge():
        attempts.append(dbos.step_status().attempt)
        if len(attempts) < 3:
            raise ConnectionError
        is_over.set()

    @dbos.step
    def hold():
        is_over.wait()

    @dbos.step
    async def hold_async():
        await asyncio.to_thread(is_over.wait)

    @app.workflow
    @flavour
    def pay():
        runs.append(1)
        if state != "suspended":
            (hold if flavour is as_sync else hold_async).start()
        yield charge()

    app.launch()
    handle = pay.start()
    try:
        for failures in (1, 2):
            wait_until(
                lambda n=failures: column(db, "select failures from dbos.step_failures") == [n]
            )
            if state == "suspended":
                wait_until(lambda: column(db, "select kind from dbos.waits") == ["retry"])
            assert app.retry_now(handle.workflow_id) == "retried"
        wait_for_status(handle, "SUCCESS")
    finally:
        is_over.set()
    assert attempts == [1, 2, 3]
    assert len(runs) == (3 if state == "suspended" else 1)


@pytest.mark.parametrize("has_failed", [False, True])
@pytest.mark.parametrize("flavour", [as_sync, as_async])
def test_a_cancelled_family_succeeds_when_resumed(app, db, caplog, flavour, has_failed):
    @app.workflow
    def approve():
        return dbos.recv(timeout=None)

    if flavour is as_sync:

        @app.workflow
        def order():
            return dbos.join_workflows([approve.start(), approve.start()])
    else:

        @app.workflow
        async def order():
            handles = [await approve.start_async(), await approve.start_async()]
            return await asyncio.gather(*(each.result_async() for each in handles))

    app.launch()
    handle = order.options(workflow_id="p").start()
    wait_until(lambda: len(app.list_workflows(parent_id="p")) == 2)
    app.cancel_workflow("p", children=True)
    if has_failed:
        app.resume_workflow("p")
        assert "without its cancelled children ('p-0', 'p-1')" in caplog.text
        wait_for_status(handle, "ERROR")

    outcomes = app.resume_workflows(["p"], children=True)

    assert outcomes == dict.fromkeys(["p", "p-0", "p-1"], "resumed")
    app.send("p-0", 0)
    app.send("p-1", 1)
    assert handle.result() == [0, 1]


def test_a_retry_goes_on_to_the_message_after_a_discarded_one(app, database_url):
    @app.workflow
    def count():
        return dbos.recv(timeout=None, type=int)

    app.launch()
    handle = count.options(workflow_id="w").start()
    app.send("w", "seven")
    app.send("w", 7)
    wait_for_status(handle, "ERROR")

    with dbos.Client(database_url) as client:
        bad, _ = client.list_workflow_messages("w")
        assert (bad.message, bad.state, bad.step_id) == ("seven", "rejected", 0)
        assert client.discard_message("w", bad.message_id) == "discarded"
        client.retry_workflow("w")
    assert handle.result() == 7


def test_neither_a_double_click_nor_a_strict_app_starts_a_step_again(make_app, database_url):
    app, gate, dashboard = make_app(strict=True), Gate(), open_dashboard(database_url)

    @app.workflow
    def pay():
        dbos.run_step("charge", gate.enter)

    @app.workflow
    def meddle():
        app.resume_workflow("w")

    app.launch()
    handle = pay.options(workflow_id="w").start()
    gate.wait_for_arrivals()

    assert "Nothing changed" in dashboard.post("/resume?id=w").text
    for resume in (lambda: app.resume_workflow("w"), meddle):
        with pytest.raises(dbos.InvalidArgument, match="is running"):
            resume()
    gate.open()
    handle.result()
    assert len(gate.arrivals) == 1

    assert "Forked." in dashboard.post("/fork?id=w&new_id=f&start_step=0").text
    assert "Nothing was started" in dashboard.post("/fork?id=w&new_id=f&start_step=1").text
    with pytest.raises(dbos.WorkflowConflict):
        app.fork_workflow("w", 1, new_workflow_id="f")
