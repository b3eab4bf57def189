import asyncio

import pytest

import dbos_pg as dbos
from tests.sql.engine import Worker, call, stored, value
from tests.sql.test_suspension import suspend
from tests.support import wait_until
from tests.workflows.helpers import PARKED, as_sync


def known(app, workflow_id):
    """Wait until the worker has learnt of the request."""
    wait_until(lambda: app._worker.owned_runs.snapshot().runs[workflow_id].cancel_request.is_known)


def cleaned_up(handle):
    with pytest.raises(dbos.WorkflowCancelled, match="has cleaned up"):
        handle.result(30)


@pytest.mark.parametrize("place", ["recv", "sleep", "child", "back-off", "step", "queue", "delay"])
def test_the_body_hears_once_and_its_clean_up_survives_a_crash(
    app, db, flavour, calls, log, held_step, gate, crash_once, suspended, place
):
    @dbos.step(max_attempts=2, retry_interval=600)
    @flavour
    def failing():
        raise ConnectionError

    @app.workflow
    @flavour
    def child():
        yield calls.recv(timeout=None)

    waits = {"recv": calls.recv, "sleep": lambda: calls.sleep(600), "child": child}
    waits |= {"back-off": failing, "step": held_step}

    @app.workflow
    @flavour
    def order():
        reached = "nothing"
        try:
            yield log("charge")
            reached = "charged"
            yield waits[place]()
            reached = "waited"
            yield log("ship")
        except dbos.CancelRequested:
            yield log(f"undo {reached}")
            yield calls.sleep(0.01)
            crash_once()
            yield log("undone")
            raise

    app.queue("q")
    with app:
        if place == "queue":
            app.pause_queue("q")
        handle = order.options(workflow_id="w", queue="q", delay=600 * (place == "delay")).start()
        if place == "step":
            gate.wait_for_arrivals()
        elif place in waits:
            suspended("w")
        assert app.cancel_workflow("w", grace=60) == "requested"
        if place == "step":
            known(app, "w")
            assert call(db, "explain_workflow", "w")[0].reason == "cancel_requested"
        gate.open()
        app.resume_queue("q")
        cleaned_up(handle)
        assert app.cancel_workflow("w", grace=60) == "already_finished"

    expected = ["undo nothing", "undone"]
    if place in waits:
        expected = ["charge", "undo waited" if place == "step" else "undo charged", "undone"]
    assert log.entries == expected


def test_a_step_that_a_crash_cut_off_ends_before_the_body_hears(app, flavour, log):
    attempts = []

    @dbos.step
    @flavour
    def charge():
        attempts.append(dbos.idempotency_key())
        if len(attempts) == 1:
            dbos.Client(app._database_url).cancel_workflow("w", grace=60)
            raise SystemExit("crash")

    @app.workflow
    @flavour
    def order():
        yield charge()
        try:
            yield log("ship")
        except dbos.CancelRequested:
            yield log("refund")
            raise

    with app:
        cleaned_up(order.options(workflow_id="w").start())
    assert (attempts, log.entries) == ([attempts[0]] * 2, ["refund"])


def test_a_handler_and_a_patch_are_not_cut_short(
    app, flavour, calls, log, held_step, gate, crash_once
):
    @app.workflow
    @flavour
    def order():
        try:
            raise ValueError("declined")
        except ValueError:
            yield held_step()
            yield log("release")
        assert (yield calls.patch("new"))
        try:
            yield log("next")
        finally:
            crash_once()

    with app:
        handle = order.options(workflow_id="w").start()
        gate.wait_for_arrivals()
        handle.cancel(grace=60)
        known(app, "w")
        gate.open()
        cleaned_up(handle)
    assert log.entries == ["release"]


def test_a_preemptible_step_is_not_waited_for(app, flavour, log, gate):
    def hold():
        gate.enter()

    async def hold_async():
        await gate.enter_async()

    step = dbos.step(preemptible=True)(hold if flavour is as_sync else hold_async)

    @app.workflow
    @flavour
    def order():
        try:
            yield step()
        except dbos.CancelRequested:
            yield log("undo")
            return "stopped"

    with app:
        handle = order.start()
        gate.wait_for_arrivals()
        handle.cancel(grace=60)
        assert (handle.result(30), log.entries) == ("stopped", ["undo"])


def test_the_grace_ends_a_clean_up_and_a_resume_only_finishes_it(
    app, flavour, calls, log, suspended, caplog
):
    @app.workflow
    @flavour
    def order():
        try:
            yield calls.sleep(600)
            yield log("ship")
        except dbos.CancelRequested:
            yield log("refund")
            yield calls.recv(timeout=None)
            raise

    with app:
        handle = order.options(workflow_id="w").start()
        suspended("w")
        handle.cancel(grace=600)
        wait_until(lambda: log.entries)
        handle.cancel(grace=0.01)
        with pytest.raises(dbos.WorkflowCancelled, match="grace ended before it had cleaned up"):
            handle.result(30)
        app.resume_workflow("w")
        assert "only finishes its clean-up" in caplog.text
        app.send("w", None)
        cleaned_up(handle)
    assert log.entries == ["refund"]


def test_children_clean_up_too_and_the_parent_hears_its_own(app, flavour, calls, log, suspended):
    @app.workflow
    @flavour
    def node(depth: int):
        try:
            yield node(depth - 1) if depth else calls.recv(timeout=None)
        except dbos.CancelRequested:
            yield log(depth)
            raise

    with app:
        handle = node.options(workflow_id="w").start(2)
        suspended("w-0-0")
        outcomes = app.cancel_workflows(["w", "nobody"], children=True, grace=60)
        family = dict.fromkeys(["w", "w-0", "w-0-0"], "requested")
        assert outcomes == family | {"nobody": "not_found"}
        cleaned_up(handle)
        wait_until(lambda: sorted(log.entries) == [0, 1, 2])


def test_it_follows_a_workflow_into_its_next_generation(app, flavour, log, held_step, gate):
    @app.workflow
    @flavour
    def loop(is_first: bool):
        if is_first:
            yield held_step()
            dbos.continue_as_new(False)
        yield log("bill")

    with app:
        handle = loop.start(True)
        gate.wait_for_arrivals()
        handle.cancel(grace=60)
        gate.open()
        cleaned_up(handle)
    assert log.entries == []


@pytest.mark.parametrize("shape", ["gather", "group", "wait", "event", "timer", "started", "spin"])
def test_an_async_body_hears_in_its_own_task_and_no_earlier_call_starts(
    app, gate, crash_once, shape
):
    ran = []

    @dbos.step
    async def step(name):
        if name == "hold":
            await gate.enter_async()
        ran.append(name)

    async def branch():
        await step("hold")
        await step("late")

    async def wait():
        if shape == "gather":
            await asyncio.gather(branch(), dbos.recv_async())
        elif shape == "group":
            async with asyncio.TaskGroup() as group:
                group.create_task(branch())
                group.create_task(dbos.recv_async())
        elif shape == "started":
            await step("hold")
            await step.start("late").result_async()
        else:
            task = asyncio.create_task(branch())
            while shape == "spin" and not task.done():
                await asyncio.sleep(0)
            others = {"event": asyncio.Event().wait, "timer": lambda: asyncio.sleep(600)}
            await others.get(shape, lambda: asyncio.wait([task]))()

    @app.workflow
    async def order():
        try:
            await wait()
        except dbos.CancelRequested:
            async with asyncio.timeout(60):
                await step("undo")
            crash_once()
            await step("undone")
            raise

    with app:
        handle = order.options(workflow_id="w").start()
        gate.wait_for_arrivals()
        handle.cancel(grace=60)
        known(app, "w")
        gate.open()
        cleaned_up(handle)
    assert ran == ["hold", "undo", "undone"]


def test_bad_requests_are_refused(client, db):
    client.enqueue("job", workflow_id="w", queue="q")
    with pytest.raises(dbos.InvalidArgument, match="grace must not be negative"):
        client.cancel_workflow("w", grace=-1)
    with pytest.raises(dbos.WorkflowNotFound):
        client.cancel_workflow("nobody", grace=1)
    assert stored(db, "w").cancel_state is None
    assert client.cancel_workflow("w", grace=0) == "cancelled"


def test_a_run_that_suspends_unaware_is_woken_and_a_parked_one_keeps_its_request(db):
    call(db, "register_queue", "jobs")
    worker = Worker(db, "worker", log_format=3)
    run = worker.take("w")
    assert value(db, "request_cancel", "w", "1 hour") == "requested"
    assert worker.heartbeat(run) == {"w": "cancelling"}
    suspend(db, run, {"step_id": 0, "kind": "message", "id": "w", "key": "t"})

    assert Worker(db, "older", log_format=2).claim() == []
    [run] = worker.claim()
    assert run.history["cancel"] == "requested_at_rest"
    worker.release(run, "parked")
    assert stored(db, "w").status == PARKED
    call(db, "resume_workflow", "w")
    [run] = worker.claim()
    assert (run.history["cancel"], run.deadline_in_ms > 0) == ("requested_at_rest", True)
