import asyncio
from datetime import timedelta

import pytest

import dbos_pg as dbos
from tests.sql.engine import Worker, call, contents, item, stored, verdicts
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.workflows.helpers import PARKED, column, wait_for_status


def test_each_generation_has_its_own_keys_and_children_and_leaves_nothing(
    app, db, flavour, calls, crash_once
):
    keys, children, draws, sizes = [], [], [], []

    @dbos.step
    @flavour
    def charge():
        keys.append(dbos.idempotency_key())
        sizes.append(db.execute("select count(*) from dbos.workflows").fetchone()[0])

    @app.workflow
    @flavour
    def child():
        children.append(dbos.workflow_id())

    @app.workflow(max_recovery_attempts=1)
    @flavour
    def loop(n: int):
        yield charge()
        yield child()
        yield calls.write_stream("out", n)
        yield calls.set_event("first" if n == 0 else "last", n)
        if n == 1:
            crash_once()
        draws.append(dbos.uuid())
        if n < 4:
            try:
                dbos.continue_as_new(n + 1)
            finally:
                yield charge()
        return n

    with app:
        handle = loop.options(workflow_id="w").start(0)
        assert handle.result(30) == 4
        assert (len(keys), len(set(keys)), len(set(draws)), sizes) == (5, 5, 5, [1] * 5)
        assert children == ["w-1", "w-1.1", "w-2.1", "w-3.1", "w-4.1"]
        assert (handle.status().generation, handle.status().attempts) == (4, 1)
        assert len(app.list_workflow_steps("w")) == 5

        fork = app.fork_workflow("w", 0)
        app.rewind_workflow("w", 0)
        for each in (fork, "w"):
            assert app.retrieve_workflow(each).result(30) == 4
            assert (app.get_event(each, "first"), app.get_event(each, "last")) == (0, 4)
        assert [each.value for each in app.read_stream(fork, "out")] == [0, 1, 2, 3, 4]
        assert keys.count(keys[4]) == 2
        assert stored(db, "w").log_format == 3


def test_no_message_is_lost_or_repeated_though_a_receive_races_it(app, client):
    @app.workflow
    async def gather(seen: list[int]):
        listening = asyncio.create_task(dbos.recv_async(timeout=None))
        await dbos.sleep_async(0.002)
        if listening.done():
            seen.append(listening.result())
            await asyncio.sleep(0)
            # It is sent, and the body never hears it.
            stray = asyncio.create_task(dbos.recv_async(timeout=None))
            await dbos.sleep_async(0)
            if stray.done():
                seen.append(stray.result())
        if len(seen) < 40:
            dbos.continue_as_new(seen)
        return seen

    with app:
        handle = gather.options(workflow_id="w").start([])
        for n in range(40):
            client.send("w", n)
        assert handle.result(60) == list(range(40))


@pytest.fixture
def worker(db):
    call(db, "register_queue", "jobs", concurrency=1)
    return Worker(db, "worker", log_format=3)


def receive(db, run, step_id):
    made = item(run, act="recv", step_id=step_id, name="DBOS.recv", timeout_ms=0)
    return call(db, "perform_steps", [made])[0].detail["output"]


def continued(db, worker, run, **fields):
    made = item(run, input="{}", **fields)
    assert verdicts(db, "continue_workflows", made, made) == ["done", "fenced"]
    [run] = worker.claim()
    return run


def test_an_unheard_message_goes_back_and_the_slot_stays(db, worker):
    run = worker.take("w")
    call(db, "enqueue", "job", queue_name="jobs")
    for n in "123":
        call(db, "send_message", "w", n)
    assert [receive(db, run, 0), receive(db, run, 2)] == ["1", "2"]

    verdicts(db, "continue_workflows", item(run, input="{}", unheard_step_ids=[2]))

    assert Worker(db, "older", log_format=2).claim() == []
    [run] = worker.claim()
    assert (run.workflow_id, run.history["generation"]) == ("w", 1)
    assert [receive(db, run, n) for n in (0, 2, 4)] == ["2", "3", None]


def test_a_key_holds_for_a_day_and_then_nothing_is_left(db, worker, client):
    run = continued(db, worker, worker.take("w"))
    at_first = len(contents(db))
    client.send("w", 1, idempotency_key="k")
    client.send("w", 2)
    call(db, "send_message", "w", "3")
    assert [receive(db, run, n) for n in (0, 2, 4)] == ["1", "2", "3"]
    run = continued(db, worker, run)
    assert client.list_workflow_messages("w") == []

    set_clock_offset(db, timedelta(hours=23))
    run = continued(db, worker, run)
    assert column(db, "select message_uuid from dbos.notifications") == ["k::w"]
    client.send("w", 1, idempotency_key="k")
    assert receive(db, run, 0) is None

    set_clock_offset(db, timedelta(hours=25))
    run = continued(db, worker, run)
    assert len(contents(db)) == at_first
    client.send("w", 1, idempotency_key="k")
    assert receive(db, run, 0) == "1"


def test_children_that_someone_may_want_are_left_to_retention(app, db):
    @app.workflow
    def child(n):
        return n

    @app.workflow
    def parent(passed_on=None):
        if passed_on:
            dbos.recv(timeout=None)
        child.options(workflow_id="named")(1)
        child.start(2)
        kept = child.start(3)
        kept.result()
        child(4)
        dbos.continue_as_new(kept.workflow_id)

    def left():
        return column(db, "select workflow_id from dbos.workflows order by 1")

    with app:
        handle = parent.options(workflow_id="w").start()
        wait_until(lambda: handle.status().generation)
        assert left() == ["named", "w", "w-2", "w-3"]
        app.set_retention(0.001)
        wait_until(lambda: left() == ["w"])


def test_misuse_is_refused_while_the_history_stands(app, flavour, held_step, gate, twin):
    @dbos.step
    @flavour
    def in_step():
        dbos.continue_as_new(1)

    @app.workflow
    @flavour
    def misuse(n: int):
        with pytest.raises(dbos.InsideStep):
            yield in_step()
        for bad, why in (((), "'n'"), (("x",), "does not fit"), ((float("nan"),), "NaN|nan")):
            with pytest.raises(dbos.SerializationError, match=why):
                dbos.continue_as_new(*bad)
        started = held_step.start()
        with pytest.raises(dbos.InvalidArgument, match=r"step 1 \('hold'\) in flight"):
            dbos.continue_as_new(1)
        gate.open()
        yield twin(started, "result")()
        return n

    with pytest.raises(dbos.NotInWorkflow):
        dbos.continue_as_new()
    with app:
        assert misuse.start(0).result(30) == 0


def test_an_unheard_step_of_another_task_is_in_flight(app):
    @dbos.step
    async def charge(): ...

    @app.workflow
    async def body():
        task = asyncio.create_task(charge())
        await asyncio.sleep(0)
        with pytest.raises(dbos.InvalidArgument, match="in flight"):
            dbos.continue_as_new()
        await task

    with app:
        body.start().result(30)


@pytest.mark.parametrize("is_careful", [True, False])
def test_adding_it_to_a_running_loop_drops_no_recorded_message(make_app, suspended, is_careful):
    def deploy(most):
        app = make_app(strict=True)

        @app.workflow
        def total(sum=0):
            count = 0
            while (n := dbos.recv(timeout=None)) is not None:
                sum, count = sum + n, count + 1
                if count >= most and not (is_careful and dbos.is_replaying()):
                    dbos.continue_as_new(sum)
            return sum

        return app

    with deploy(100) as app:
        app.enqueue("total", workflow_id="w")
        app.send_bulk([("w", n) for n in (1, 2, 3)])
        suspended("w")
    with deploy(2) as app:
        app.send_bulk([("w", 4), ("w", None)])
        handle = app.retrieve_workflow("w")
        if is_careful:
            assert (handle.result(30), handle.status().generation) == (10, 1)
        else:
            wait_for_status(handle, PARKED)
            assert "continues as new before it" in handle.status().reason


def test_problems_names_a_long_history(db, worker):
    run = worker.take("w")
    query = "select subject, detail from dbos.problems where problem = 'long_history'"
    worker.checkpoint(run, 2499)
    assert db.execute(query).fetchall() == []
    worker.checkpoint(run, 2500)
    [(subject, detail)] = db.execute(query)
    assert (subject, "continue_as_new" in detail) == ("w", True)
