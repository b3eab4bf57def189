"""Clean-up code as people write it, which a cancel with a grace must not skip."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbos_pg as dbos
from dbos_pg.run.clean_up_code import is_cleaning_up
from tests.long_lived.test_cancelling import cleaned_up, known


@pytest.fixture
def step(gate):
    """An async step that appends to `step.ran`, and waits at the gate for "hold"."""
    ran = []

    @dbos.step
    async def step(name):
        if name == "hold":
            await gate.enter_async()
        ran.append(name)

    step.ran = ran
    return step


@pytest.fixture
def cancel_at_gate(app, gate):
    def cancel(workflow):
        app.launch()
        handle = workflow.options(workflow_id="w").start()
        gate.wait_for_arrivals()
        handle.cancel(grace=600)
        known(app, "w")
        gate.open()
        return handle

    return cancel


def test_only_clean_up_code_counts_as_such():
    seen = []

    def note(name):
        seen.extend([name] * is_cleaning_up())

    async def note_async(name):
        note(name)

    @contextlib.asynccontextmanager
    async def held():
        note("enter")
        yield
        note("exit")

    async def once():
        yield

    async def body():
        async for _ in once():
            note("for")
        while note("while"):
            pass
        try:
            async with held():
                note("with")
            try:
                raise ValueError
            except ValueError:
                note("except")
            return note("try")
        finally:
            note("finally")
            await note_async("awaited")

    with pytest.raises(StopIteration):
        body().send(None)
    assert seen == ["exit", "except", "finally", "awaited"]


def test_a_finally_runs_when_the_cancel_came_in_the_last_step_of_its_try(
    app, flavour, log, held_step, crash_once, cancel_at_gate
):
    @app.workflow
    @flavour
    def order():
        try:
            yield held_step()
        finally:
            yield log("release")
            yield log("report")
        try:
            yield log("ship")
        finally:
            crash_once()

    cleaned_up(cancel_at_gate(order))
    assert log.entries == ["release", "report"]


def test_a_with_block_is_left_when_the_cancel_came_in_its_last_step(app, gate, cancel_at_gate):
    ran = []

    @contextlib.contextmanager
    def lease():
        yield
        dbos.run_step("release", ran.append, "release")

    @app.workflow
    def order():
        with lease():
            dbos.run_step("hold", gate.enter)
        dbos.run_step("ship", ran.append, "ship")

    cleaned_up(cancel_at_gate(order))
    assert ran == ["release"]


@pytest.mark.parametrize("shape", ["gather", "group", "nested", "block", "wait", "wait_for"])
def test_each_task_hears_and_finishes_its_clean_up(app, step, crash_once, cancel_at_gate, shape):
    async def book(name, undoings):
        try:
            await step("hold")
            await (step("late") if undoings == 1 else asyncio.sleep(600))
        except dbos.CancelRequested:
            for n in range(undoings):
                await step(f"undo {name} {n}")
            if undoings > 1:
                crash_once()
            raise

    async def group(*branches, block=None):
        async with asyncio.TaskGroup() as tasks:
            for each in branches:
                tasks.create_task(each)
            if block:
                await block()

    async def book_both():
        both = book("car", 1), book("room", 3)
        if shape == "gather":
            await asyncio.gather(*both)
        elif shape == "group":
            await group(*both)
        elif shape == "nested":
            await group(group(group(*both), block=dbos.recv_async))
        elif shape == "block":
            await group(*both, block=dbos.recv_async)
        elif shape == "wait":
            await asyncio.wait([asyncio.create_task(each) for each in both])
        else:
            await asyncio.wait_for(asyncio.gather(*both), 900)

    @app.workflow
    async def trip():
        try:
            await book_both()
        except dbos.CancelRequested:
            await step("refund")
            raise

    cleaned_up(cancel_at_gate(trip))
    undone = ["undo car 0", "undo room 0", "undo room 1", "undo room 2"]
    assert sorted(step.ran) == ["hold", "hold", "refund", *undone]


def test_a_task_that_swallows_it_is_stopped_all_the_same(app, step, cancel_at_gate):
    async def serve():
        while True:
            try:
                await step("hold")
                await dbos.recv_async(timeout=None)
            except Exception:
                await step("logged")

    @app.workflow
    async def server():
        await asyncio.gather(serve())

    cleaned_up(cancel_at_gate(server))
    assert step.ran == ["hold", "logged"]


@pytest.mark.parametrize("shape", ["shield", "shielded call", "shielded wait", "handler"])
def test_shielded_work_and_a_handlers_tasks_are_finished(
    app, step, crash_once, cancel_at_gate, shape
):
    async def transfer():
        await step("hold")
        if shape == "shielded wait":
            await dbos.sleep_async(0.3)
        await step("credit")

    @app.workflow
    async def order():
        task = None
        try:
            if shape == "handler":
                try:
                    raise ValueError
                except ValueError:
                    await asyncio.gather(transfer())
            elif shape == "shielded call":
                await step("hold")
                await asyncio.shield(step("credit"))
            else:
                await asyncio.shield(task := asyncio.create_task(transfer()))
            await step("late")
        except dbos.CancelRequested:
            await (task or asyncio.sleep(0))
            crash_once()
            await step("undo")
            raise

    cleaned_up(cancel_at_gate(order))
    assert step.ran == ["hold", "credit", "undo"]


@pytest.mark.parametrize("shape", ["handle", "task"])
def test_a_clean_up_may_await_what_was_cancelled(app, step, cancel_at_gate, shape):
    @app.workflow(max_recovery_attempts=1)
    async def order():
        await step("hold")
        if shape == "handle":
            wait = step.start("late").result_async
        else:
            task = asyncio.create_task(step("late"))
            wait = lambda: task  # noqa: E731
        try:
            await wait()
        finally:
            await wait()

    cleaned_up(cancel_at_gate(order))
    assert step.ran == ["hold"]


@pytest.mark.parametrize("is_done", [True, False])
def test_an_asker_is_answered_and_never_gets_the_cancel_as_its_own(
    app, flavour, calls, twin, log, held_step, gate, is_done
):
    @app.workflow
    @flavour
    def account():
        request = yield calls.recv_request()
        try:
            yield held_step()
            if not is_done:
                yield log("more")
            yield twin(request, "reply")("paid")
        except Exception as error:
            yield twin(request, "reject")(error)
            raise
        yield calls.recv(timeout=None)

    with app, ThreadPoolExecutor() as pool:
        handle = account.options(workflow_id="w").start()
        asking = pool.submit(app.ask, "w", None)
        gate.wait_for_arrivals()
        handle.cancel(grace=60)
        known(app, "w")
        gate.open()
        cleaned_up(handle)
    if is_done:
        assert asking.result() == "paid"
    else:
        assert type(asking.exception()) is dbos.WorkflowCancelled


@pytest.mark.parametrize("place", ["result", "recv"])
def test_a_started_step_does_not_try_again(
    app, flavour, calls, twin, log, suspended, crash_once, place
):
    attempts = []

    @dbos.step(max_attempts=2, retry_interval=600)
    @flavour
    def charge():
        attempts.append(1)
        raise ConnectionError

    @app.workflow
    @flavour
    def order():
        charging = charge.start()
        try:
            yield twin(charging, "result")() if place == "result" else calls.recv(timeout=None)
        except dbos.CancelRequested:
            yield calls.sleep(0.01)
            crash_once()
            yield log("undo")
            raise

    with app:
        handle = order.options(workflow_id="w").start()
        suspended("w")
        handle.cancel(grace=600)
        cleaned_up(handle)
    assert (attempts, log.entries) == ([1], ["undo"])
