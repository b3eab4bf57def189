"""Only an Exception is an outcome. Whatever else ends a body leaves the workflow to run again."""

import asyncio
import contextlib

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.ledger_workflows import declare_workflows

INTERRUPTIONS = [SystemExit, KeyboardInterrupt, asyncio.CancelledError]


@pytest.fixture
def steps(app, ledger):
    return declare_workflows(app, ledger, "a")


def events(ledger):
    return [entry.event for entry in ledger.entries()]


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
@pytest.mark.parametrize("place", ["body", "step"])
def test_an_interrupted_workflow_is_logged_and_runs_again_with_no_restart(
    app, steps, ledger, orders, caplog, interruption, place
):
    interrupted = set()

    def interrupt_once(here):
        if here == place and dbos.workflow_id() not in interrupted:
            interrupted.add(dbos.workflow_id())
            raise interruption

    @app.workflow
    def fragile():
        steps.act("reserve")
        interrupt_once("body")
        dbos.run_step("charge", interrupt_once, "step")

    @dbos.step
    async def charge():
        interrupt_once("step")

    @app.workflow
    async def fragile_async():
        await steps.act_async("reserve")
        interrupt_once("body")
        await charge()

    app.launch()
    ids = orders.enqueue([fragile.__name__, fragile_async.__name__])

    orders.wait_until_finished()
    assert events(ledger) == ["reserve", "reserve"]
    assert orders.distinct("attempts") == {2}
    assert all(workflow_id in caplog.text for workflow_id in ids)


def test_a_stopped_body_runs_no_more_steps_and_what_it_returns_is_discarded(
    app, steps, ledger, orders
):
    @contextlib.contextmanager
    def swallowing():
        try:
            yield
        except BaseException as stop:
            ledger.record("a", "caught", isinstance(stop, Exception))

    @app.workflow
    def stubborn():
        for event in ("charge", "refund", "apologise"):
            with swallowing():
                steps.act(event)
        return "discarded"

    @app.workflow
    async def stubborn_async():
        for event in ("charge", "refund", "apologise"):
            with swallowing():
                await steps.act_async(event)
        return "discarded"

    ledger.hold("a", "charge")
    app.launch()
    orders.enqueue([stubborn.__name__, stubborn_async.__name__])
    ledger.wait_for("a", "charge", count=2)
    app.shutdown(timeout=0)
    ledger.release()

    wait_until(lambda: events(ledger).count("caught") == 6)
    assert set(events(ledger)) == {"charge", "caught"}
    assert not any(entry.detail for entry in ledger.entries(event="caught"))
    assert orders.distinct("(status, output)") == {("PENDING", None)}
