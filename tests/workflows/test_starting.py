"""Starting workflows, their ids, and waiting for them."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from tests.workflows.helpers import column, wait_until_async


def test_the_row_is_committed_before_the_body_starts(app, db, flavour):
    @app.workflow
    @flavour
    def look():
        query = "select status from dbos.workflows where workflow_id = %s"
        return column(db, query, dbos.workflow_id())

    with app:
        assert look.start().result() == ["PENDING"]


def test_calling_a_workflow_runs_it_and_records_the_outcome(app, db, echo):
    with app:
        assert echo("tea") == "tea"
    rows = db.execute("select name, status, output, attempts from dbos.workflows").fetchall()
    assert rows == [("echo", "SUCCESS", "tea", 1)]


def test_async_workflows_run_on_the_callers_loop(app):
    loops = []

    @app.workflow
    async def double(number):
        loops.append(asyncio.get_running_loop())
        return number * 2

    async def main():
        async with app:
            assert await double(1) == 2
            handle = await double.start_async(2)
            assert await handle.result_async() == 4
            assert (await handle.status_async()).status == "SUCCESS"
        assert loops == [asyncio.get_running_loop()] * 2

    asyncio.run(main())


def test_a_result_timeout_does_not_stop_the_workflow(app, flavour, held_step, gate):
    @app.workflow
    @flavour
    def slow():
        yield held_step()
        return "done"

    with app:
        handle = slow.start()
        for timeout in (0, 0.02):
            with pytest.raises(TimeoutError):
                handle.result(timeout=timeout)
        gate.open()
        assert handle.result() == "done"


@pytest.mark.parametrize("moment", ["starting", "running"])
def test_a_cancelled_caller_does_not_stop_the_workflow(app, gate, moment):
    @app.workflow
    async def slow():
        await gate.enter_async()
        return "done"

    async def main():
        async with app:
            caller = asyncio.create_task(slow.options(workflow_id="w")())
            await asyncio.sleep(0)
            if moment == "running":
                await wait_until_async(lambda: gate.arrivals)
            caller.cancel()
            await wait_until_async(lambda: gate.arrivals)
            gate.open()
            handle = await app.retrieve_workflow_async("w")
            assert await handle.result_async() == "done"
            assert caller.cancelled()

    asyncio.run(main())


def test_racing_starts_of_one_id_run_the_body_once(app, flavour, held_step, gate):
    @app.workflow
    @flavour
    def pay(amount):
        yield held_step(amount)
        return amount

    with app, ThreadPoolExecutor(8) as threads:
        handles = list(threads.map(pay.options(workflow_id="w").start, range(8)))
        gate.open()
        results = {handle.result() for handle in handles}
        assert [pay.options(workflow_id="w").start(99).result()] == gate.arrivals == list(results)


def test_starting_a_cancelled_id_joins_it(app, echo):
    with app:
        echo.options(workflow_id="w", queue="orders", delay=3600).start().cancel()
        with pytest.raises(dbos.WorkflowCancelled):
            echo.options(workflow_id="w")()


def test_an_id_cannot_move_to_another_workflow(app, echo):
    @app.workflow
    def other():
        pass

    with app:
        echo.options(workflow_id="w")()
        with pytest.raises(dbos.WorkflowConflict, match=r"echo.*other"):
            other.options(workflow_id="w").start()


def test_a_refused_start_does_not_fail_those_beside_it(app, echo):
    async def main():
        async with app:
            ids = ["a", " ", "b", "x" * 1025, "c\0", "\ud800", "d"]
            starts = (start(workflow_id) for workflow_id in ids)
            return await asyncio.gather(*starts, return_exceptions=True)

    async def start(workflow_id):
        handle = await echo.options(workflow_id=workflow_id).start_async(workflow_id[0].isalpha())
        return await handle.result_async()

    first, blank, second, long, nul, surrogate, third = asyncio.run(main())
    assert first is second is third is True
    for refusal in (blank, long, nul, surrogate):
        assert isinstance(refusal, dbos.InvalidArgument)


def test_options_add_up_and_leave_the_workflow_unchanged(app, echo):
    with app:
        status = echo.options(queue="orders").options(priority=3).start().status()
        assert (status.queue_name, status.priority) == ("orders", 3)
        assert echo.start().status().queue_name is None


def test_attributes_are_searchable(app, db, echo):
    with app:
        handle = echo.options(attributes={"tenant": "acme", "tags": ["a", "b"]}).start()
        echo.options(attributes={"tenant": "other"}).start()
        assert handle.status().attributes == {"tenant": "acme", "tags": ["a", "b"]}
        for attributes in (["a"], {"file": object()}, {"n": float("nan")}, {"text": "\0"}):
            with pytest.raises(dbos.InvalidArgument, match="attributes"):
                echo.options(attributes=attributes).start()
    query = """select workflow_id from dbos.workflows where attributes @> '{"tags": ["b"]}'"""
    assert column(db, query) == [handle.workflow_id]


def test_status_has_the_columns_of_the_view(app, db, echo):
    with app:
        handle = echo.options(queue="orders", timeout=60, priority=2).start()
        handle.result()
        status = handle.status()
    cursor = db.execute("select * from dbos.workflows")
    row = dict(zip([each.name for each in cursor.description], cursor.fetchone(), strict=True))
    for name in row.keys() - {"input", "output", "error"}:
        assert getattr(status, name) == row[name], name


def test_logs_from_a_body_carry_its_id(app, flavour, caplog):
    logger = logging.getLogger("shop")

    @dbos.step
    @flavour
    def charge():
        logger.warning("in a step")

    @app.workflow
    @flavour
    def checkout():
        logger.warning("in a body")
        yield charge()

    with app:
        checkout.options(workflow_id="w").start().result()
        logger.warning("outside")
    ids = [record.dbos_workflow_id for record in caplog.records if record.name == "shop"]
    assert ids == ["w", "w", None]


def test_the_library_configures_no_logging(app, echo):
    root, ours = logging.getLogger(), logging.getLogger("dbos_pg")
    before = (root.level, list(root.handlers))
    with app:
        echo()
    assert (root.level, root.handlers) == before
    assert ours.level == logging.NOTSET
    assert all(isinstance(handler, logging.NullHandler) for handler in ours.handlers)
