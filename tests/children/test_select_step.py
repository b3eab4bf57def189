import asyncio
from datetime import timedelta

import psycopg
import pytest

import dbos_pg as dbos
from tests.children.helpers import step_names, wait_for_suspension
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import column, wait_until_async


def test_only_the_winner_is_replayed_and_losers_consume_nothing(app, db, crash_once):
    started, seen = [], []

    @dbos.step
    async def slow():
        started.append("slow")
        await asyncio.Event().wait()

    @dbos.step
    async def fail():
        started.append("fail")
        raise KeyError("lost")

    @app.workflow
    async def race():
        with pytest.raises(KeyError):
            await dbos.select_step(slow(), fail())
        await app.send_bulk_async([("p", "a", "a"), ("p", "b", "b")])
        index, won = await dbos.select_step(dbos.recv_async("a"), dbos.recv_async("b"))
        seen.append((won, await dbos.recv_async("ba"[index], timeout=0)))
        crash_once()

    with app:
        race.options(workflow_id="p").start().result(30)

    assert started == ["slow", "fail"]
    assert seen in ([("a", "b")] * 2, [("b", "a")] * 2)
    assert 0 not in step_names(db, "p")


def test_a_winner_recorded_before_a_crash_still_wins(app, db):
    # The decision's write fails once, as if the worker had died just before it.
    db.execute("""
        create sequence decisions;
        create function fail_once() returns trigger language plpgsql as $$
        begin
            if nextval('public.decisions') = 1 then
                raise 'crash';
            end if;
            return new;
        end $$;
        create trigger fail_once before insert on dbos.operation_outputs for each row
        when (new.function_name = 'DBOS.selectStep') execute function fail_once();
    """)
    runs = []

    @dbos.step
    async def quick_the_second_time():
        await wait_until_async(lambda: len(runs) > 1)

    @app.workflow
    async def race():
        runs.append(1)
        return await dbos.select_step(quick_the_second_time(), dbos.recv_async())

    with app:
        handle = race.options(workflow_id="p").start()
        app.send("p", "paid")
        assert handle.result(30) == [1, "paid"]
    assert len(runs) == 2
    assert 0 not in step_names(db, "p")


def test_any_branch_wakes_a_suspended_race(app, db):
    @app.workflow
    async def child():
        return await dbos.recv_async(timeout=None)

    @app.workflow
    async def race():
        handle = await child.start_async()
        return await dbos.select_step(
            dbos.sleep_async(3600), dbos.recv_async(timeout=None), handle.result_async()
        )

    with app:
        handles = [race.options(workflow_id=name).start() for name in "abc"]
        for name in "abc":
            wait_for_suspension(db, name)
        app.send("a", "message")
        app.send("b-0", "result")
        assert dbos.join_workflows(handles[:2]) == [[1, "message"], [2, "result"]]
        set_clock_offset(db, timedelta(hours=2))
        assert handles[2].result(30) == [0, None]


def test_a_losing_transaction_rolls_back(app, db):
    db.execute("create table bids (bidder text)")
    written = []

    @dbos.transaction
    async def bid(connection, bidder):
        await connection.execute("insert into bids values (%s)", [bidder])
        written.append(bidder)
        await wait_until_async(lambda: len(written) == 2)
        return bidder

    @app.workflow
    async def race():
        return await dbos.select_step(bid("ann"), bid("bob"))

    with app:
        _, winner = race.start().result(30)
        # Waits for the loser's transaction to end.
        db.execute("alter table bids add column amount int")
    assert column(db, "select bidder from bids") == [winner]


def test_a_transaction_that_keeps_failing_to_commit_can_lose(app, db):
    db.execute(f"""
        create table bids (bidder text);
        create function conflict() returns trigger language plpgsql as $$
        begin
            raise sqlstate '{psycopg.errors.SerializationFailure.sqlstate}';
        end $$;
        create constraint trigger conflict after insert on bids initially deferred
        for each row execute function conflict();
    """)
    attempts = []

    @dbos.transaction
    async def bid(connection):
        attempts.append(1)
        await connection.execute("insert into bids values ('ann')")

    @app.workflow
    async def race():
        return await dbos.select_step(bid(), dbos.recv_async())

    with app:
        handle = race.start()
        wait_until(lambda: len(attempts) > 1)
        app.send(handle.workflow_id, "stop")
        assert handle.result(30) == [1, "stop"]


def test_what_cannot_be_a_branch_is_refused(app, db, echo):
    @app.workflow
    async def race():
        with pytest.raises(dbos.InvalidArgument, match="at least one"):
            dbos.select_step()
        for branch in (echo.start_async(), asyncio.sleep(0)):
            with pytest.raises(dbos.InvalidArgument, match="cannot be a branch"):
                dbos.select_step(branch)
        timer = dbos.sleep_async(3600)
        await dbos.select_step(dbos.recv_async(timeout=0), timer)
        with pytest.raises(dbos.InvalidArgument, match="already been awaited or raced"):
            dbos.select_step(dbos.recv_async(), timer)

    @app.workflow
    def blocking():
        dbos.select_step()

    with app:
        race.options(workflow_id="p").start().result(30)
        with pytest.raises(dbos.InvalidArgument, match="make the workflow async"):
            blocking()
        with pytest.raises(dbos.NotInWorkflow):
            dbos.select_step(dbos.sleep_async(0))
    assert "echo" not in step_names(db, "p").values()


def test_a_loser_does_not_outlast_a_cancelled_workflow(app):
    events = []

    @dbos.step
    async def branch(name):
        events.append(name)
        try:
            await wait_until_async(lambda: f"end {name}" in events)
        except asyncio.CancelledError:
            events.append(f"stopped {name}")
            raise

    @app.workflow
    async def race():
        await dbos.select_step(branch("quick"), branch("endless"))

    with app:
        handle = race.start()
        wait_until(lambda: len(events) == 2)
        app.cancel_workflow(handle.workflow_id)
        events.append("end quick")
        wait_until(lambda: "stopped endless" in events)
