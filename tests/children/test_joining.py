import asyncio
from datetime import date

import pytest

import dbos_pg as dbos
from tests.children.helpers import wait_for_suspension
from tests.support import wait_until
from tests.workflows.helpers import column, wait_for_status


@pytest.fixture
def relay(app):
    """A workflow that returns the message that it is sent, or fails if that is "fail"."""

    @app.workflow
    async def relay():
        if (message := await dbos.recv_async(timeout=None)) == "fail":
            raise ValueError(dbos.workflow_id())
        return message

    return relay


def test_a_suspended_parent_wakes_for_the_first_and_then_for_the_last(app, db, flavour, via, relay):
    winners = []
    runs = []

    @app.workflow
    @flavour
    def parent():
        runs.append(1)
        handles = yield via(relay).start_many([()] * 5)
        winners.append((yield via(dbos).select_workflow(handles)).workflow_id)
        outcomes = yield via(dbos).join_workflows(handles, return_exceptions=True)
        with pytest.raises(ValueError, match="p-1"):
            yield via(dbos).join_workflows(handles)
        return [each if isinstance(each, str) else type(each).__name__ for each in outcomes]

    with app:
        handle = parent.options(workflow_id="p").start()
        wait_for_suspension(db, "p")
        app.send("p-3", "fail")
        wait_until(lambda: winners)
        wait_for_suspension(db, "p")
        for child, message, status in [
            (4, "e", "SUCCESS"),
            (1, "fail", "ERROR"),
            (0, "a", "SUCCESS"),
        ]:
            app.send(f"p-{child}", message)
            wait_for_status(app.retrieve_workflow(f"p-{child}"), status)
        app.cancel_workflow("p-2")

        assert handle.result(30) == [
            "a",
            "ValueError",
            "AwaitedWorkflowCancelled",
            "ValueError",
            "e",
        ]
    assert winners == ["p-3", "p-3"]
    assert len(runs) == 3


def test_a_join_sleeps_through_all_ends_but_the_last(app, db, relay):
    runs = []

    @app.workflow
    def parent():
        runs.append(1)
        return dbos.join_workflows(relay.start_many([()] * 3))

    query = "select subject_id from dbos.waits where workflow_uuid = 'p' order by 1"
    with app:
        handle = parent.options(workflow_id="p").start()
        for left in (["p-0", "p-1", "p-2"], ["p-1", "p-2"], ["p-2"]):
            wait_until(lambda left=left: column(db, query) == left)
            assert len(runs) == 1
            app.send(left[0], left[0])
        assert handle.result(30) == ["p-0", "p-1", "p-2"]
    assert len(runs) == 2


def test_a_parent_of_many_is_not_replayed_for_each(app, echo):
    runs = []

    @app.workflow
    def parent():
        runs.append(1)
        return dbos.join_workflows(echo.start_many((n,) for n in range(100)))

    with app:
        assert parent() == list(range(100))
    assert len(runs) <= 2


def test_parents_that_await_children_cannot_exhaust_the_threads(make_app):
    app = make_app(max_threads=4)

    @app.workflow
    def child(number):
        return number

    @app.workflow
    def parent(number):
        return child(number) if number % 2 else dbos.join_workflows([child.start(number)])[0]

    with app:
        assert dbos.join_workflows(parent.start_many((n,) for n in range(200))) == list(range(200))


def test_join_and_select_outside_a_workflow(app, relay):
    async def main():
        async with app:
            slow, failing = handles = await relay.start_many_async([(), ()])
            with pytest.raises(dbos.InvalidArgument, match="block the loop"):
                dbos.join_workflows(handles, return_exceptions=True)
            with pytest.raises(dbos.InvalidArgument, match="block the loop"):
                dbos.select_workflow(handles)

            await app.send_async(failing.workflow_id, "fail")
            assert await dbos.select_workflow_async(handles) is failing
            await slow.cancel_async()
            outcomes = await dbos.join_workflows_async(handles, return_exceptions=True)
            assert [type(each) for each in outcomes] == [dbos.WorkflowCancelled, ValueError]
            with pytest.raises(dbos.InvalidArgument, match="list of handles"):
                dbos.join_workflows(slow, failing)

    asyncio.run(main())


def test_join_and_select_need_handles():
    assert dbos.join_workflows([]) == []
    with pytest.raises(dbos.InvalidArgument, match="at least one"):
        dbos.select_workflow([])
    with pytest.raises(dbos.InvalidArgument, match="order-1"):
        dbos.join_workflows(["order-1"])


def test_a_join_rebuilds_results_as_the_given_type(app, echo):
    app.launch()
    handles = [app.enqueue("echo", "2025-06-15")]
    assert dbos.join_workflows(handles, type=date) == [date(2025, 6, 15)]
