import asyncio
from datetime import timedelta

import dbos_pg as dbos
from tests.support import wait_until
from tests.support.clock import set_clock_offset
from tests.waiting.helpers import wait_until_suspended
from tests.workflows.helpers import column

HOUR = timedelta(hours=1)


def test_another_worker_waits_only_for_what_is_left_and_replays_timeouts(
    make_app, db, flavour, calls
):
    @dbos.workflow
    @flavour
    def patient():
        me = dbos.workflow_id()
        missed = [(yield calls.recv("t", 0, "none")), (yield calls.get_event(me, "k", 0, "unset"))]
        yield calls.send(me, None, "t")
        yield calls.set_event("k", "late")
        yield calls.sleep(2 * HOUR)
        null = yield calls.recv("t", None, "none")
        return [*missed, null, (yield calls.recv("t", HOUR, "timed out"))]

    first, second = make_app(), make_app()
    first.register(patient)
    with first:
        workflow_id = patient.start().workflow_id
        wait_until_suspended(db, workflow_id, on="sleep")

    second.register(patient)
    with second:
        set_clock_offset(db, 2 * HOUR)
        wait_until_suspended(db, workflow_id, on="message")
        set_clock_offset(db, 3 * HOUR)
        outcome = second.retrieve_workflow(workflow_id).result(30)
    assert outcome == ["none", "unset", None, "timed out"]
    assert column(db, "select attempts from dbos.workflows") == [1]


def test_waiters_give_up_the_only_slot_and_each_kind_wakes(make_app, db, flavour, calls):
    app = make_app(max_threads=1, max_tasks=1)

    @app.workflow
    @flavour
    def reader(kind):
        if kind == "event":
            return (yield calls.get_event("writer", "k", None))
        key, start = {"value": ("s", 0), "closed": ("s", 9), "ended": ("unwritten", 0)}[kind]
        stream = calls.read_stream("writer", key, start)
        return (yield calls.next(stream, "no more"))

    @app.workflow
    @flavour
    def writer():
        value = yield calls.recv(timeout=None)
        yield calls.set_event("k", value)
        yield calls.write_stream("s", value)
        yield calls.close_stream("s")
        yield calls.recv(timeout=None)

    with app:
        writer.options(workflow_id="writer").start()
        *early, last = [reader.start(kind) for kind in ("event", "value", "closed", "ended")]
        wait_until_suspended(db, "writer", *(each.workflow_id for each in (*early, last)))
        app.send("writer", 7)
        assert [each.result(30) for each in early] == [7, [0, 1, 7], "no more"]
        assert last.status().status == "PENDING"
        app.send("writer", "stop")
        assert last.result(30) == "no more"


def test_plain_clean_up_runs_at_each_suspension_and_a_step_only_at_the_end(app, db, flavour, calls):
    seen = []

    @dbos.step
    @flavour
    def release():
        seen.append("step")

    @app.workflow
    @flavour
    def holder():
        seen.append("top")
        try:
            yield calls.sleep(HOUR)
        except Exception:
            seen.append("except")
        finally:
            seen.append("finally")
            yield release()

    with app:
        handle = holder.start()
        wait_until_suspended(db, handle.workflow_id)
        wait_until(lambda: "finally" in seen)
        set_clock_offset(db, HOUR)
        handle.result(30)
    assert seen == ["top", "finally", "top", "finally", "step"]


def test_a_step_in_flight_keeps_a_workflow_loaded_and_any_wait_wakes_it(app, db, gate):
    @dbos.step
    async def slow():
        await gate.enter_async()

    @app.workflow
    async def busy():
        await asyncio.gather(dbos.sleep_async(HOUR), slow(), dbos.recv_async(timeout=None))

    @app.workflow
    async def idle():
        await dbos.recv_async(timeout=None)

    with app:
        handle = busy.start()
        gate.wait_for_arrivals()
        # This one began to wait later, so the first has had its chance to be unloaded.
        wait_until_suspended(db, idle.start().workflow_id)
        assert handle.status().executor_id is not None
        gate.open()
        wait_until_suspended(db, handle.workflow_id)
        app.send(handle.workflow_id, "hello")
        wait_until(lambda: column(db, "select bool_and(consumed) from dbos.notifications")[0])
        set_clock_offset(db, HOUR)
        handle.result(30)
    assert len(gate.arrivals) == 1
