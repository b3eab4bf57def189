"""What a replay knows of calls that have no record, and what it must not make of that."""

import asyncio
from functools import partial

import pytest

import dbos_pg as dbos
from tests.cli.conftest import run  # noqa: F401
from tests.replay.helpers import HOUR, await_message, double, result
from tests.replay.test_changed_code import check, database_url  # noqa: F401
from tests.support import wait_until
from tests.workflows.helpers import recorded_steps


@pytest.fixture
def cut_off(shop):
    """A step that asks for its key. Its first run is cancelled before it can be recorded."""

    def charge():
        charge.keys.append(dbos.idempotency_key())
        if len(charge.keys) == 1:
            wait_until(lambda: charge.handle and shop.count("issued_keys", charge.handle))
            shop.app.cancel_workflow(charge.handle.workflow_id)

    def start(body):
        charge.handle = shop.start(body)
        with pytest.raises(dbos.WorkflowCancelled):
            result(charge.handle)
        return charge.handle

    charge.keys, charge.handle, charge.start = [], None, start
    return charge


def unchanged(charge, world):
    dbos.run_step("charge", charge)


def inserted(charge, world):
    world.do_sync("inserted")
    dbos.run_step("charge", charge)


def removed(charge, world):
    pass


async def unchanged_async(charge, world):
    await dbos.run_step_async("charge", charge)


async def inserted_async(charge, world):
    await world.do("inserted")
    await unchanged_async(charge, world)


async def moved_to_a_task(charge, world):
    await asyncio.create_task(unchanged_async(charge, world))


@pytest.mark.parametrize("new", [inserted, removed, inserted_async, moved_to_a_task])
def test_a_step_that_was_cut_off_with_its_key_is_not_displaced(shop, world, cut_off, new):
    old = partial(
        unchanged_async if asyncio.iscoroutinefunction(new) else unchanged, cut_off, world
    )
    handle = cut_off.start(old)

    shop.deploy(handle, partial(new, cut_off, world))
    shop.app.resume_workflow(handle.workflow_id)
    with pytest.raises(dbos.UnexpectedStep, match=r"step 0 \('charge'\) was in flight"):
        result(handle)
    assert (world.ran, len(cut_off.keys)) == ([], 1)

    shop.deploy(handle, old)
    shop.app.resume_workflow(handle.workflow_id)
    result(handle)
    assert cut_off.keys == [cut_off.keys[0]] * 2


def test_a_patch_is_false_before_a_step_that_was_cut_off_with_its_key(shop, world, cut_off):
    handle = cut_off.start(partial(unchanged, cut_off, world))

    shop.deploy(handle, lambda: (inserted if dbos.patch("fees") else unchanged)(cut_off, world))
    shop.app.resume_workflow(handle.workflow_id)

    result(handle)
    assert (world.ran, cut_off.keys) == ([], [cut_off.keys[0]] * 2)


def test_a_step_that_follows_an_unrecorded_await_is_waited_for(shop, world, cut_off):
    async def body():
        await asyncio.to_thread(int)
        await unchanged_async(cut_off, world)

    handle = cut_off.start(body)
    shop.app.resume_workflow(handle.workflow_id)

    result(handle)
    assert cut_off.keys == [cut_off.keys[0]] * 2


def test_a_fix_may_insert_a_step_before_one_that_is_retried(shop, world):
    def charge():
        dbos.idempotency_key()
        if not world.ran:
            raise ValueError("declined")

    handle = shop.start_until_failed(partial(unchanged, charge, world))
    shop.deploy(handle, partial(inserted, charge, world))

    assert shop.retry(handle) is None


@pytest.mark.parametrize("is_cancelled", [False, True], ids=["waiting", "cancelled"])
def test_a_resume_keeps_what_was_waited_for(shop, is_cancelled):
    handle = shop.start_until_suspended(lambda: dbos.recv("approval", timeout=None))
    if is_cancelled:
        shop.app.cancel_workflow(handle.workflow_id)

    shop.deploy(handle, lambda: dbos.recv("approved", timeout=None))
    shop.app.send(handle.workflow_id, "go", "approved")
    shop.app.resume_workflow(handle.workflow_id)

    with pytest.raises(dbos.UnexpectedStep, match="topic 'approval'"):
        result(handle)


def test_a_rewind_forgets_what_was_waited_for(shop, world):
    handle = shop.start_until_suspended(lambda: dbos.recv(timeout=None))
    shop.app.cancel_workflow(handle.workflow_id)

    shop.deploy(handle, lambda: world.do_sync("instead"))
    shop.app.rewind_workflow(handle.workflow_id, 0)

    assert result(handle) == "did instead"


def test_a_join_waits_for_other_workflows(shop, check):  # noqa: F811
    def body(chosen):
        dbos.join_workflows(await_message.start_many([()] * 4)[chosen])

    handle = shop.start_until_suspended(partial(body, slice(2)))
    assert check() == {}

    shop.deploy(handle, partial(body, slice(2, 4)))
    assert check() == {handle.workflow_id: "diverged"}


def test_a_fork_keeps_the_result_of_a_child_that_is_named_after_its_source(shop):
    def body():
        double.start(21)
        return shop.app.retrieve_workflow(f"{dbos.workflow_id()}-0").result()

    handle = shop.start(body)
    assert result(handle) == 42

    assert result(shop.fork(handle, recorded_steps(shop.db, handle)[-1][0] + 1)) == 42


def test_cancelled_waits_may_take_each_others_step_ids(shop):
    order = [0, 1]

    async def await_child(child, has_turn, next_has_turn):
        await has_turn.wait()
        next_has_turn.set()
        await child.result_async()

    async def body():
        children = await await_message.start_many_async([(), ()])
        turns = [asyncio.Event() for _ in range(3)]
        turns[0].set()
        waits = [await_child(children[n], *turns[at : at + 2]) for n, at in enumerate(order)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*waits), HOUR)
        # Stands for the timing of something unrecorded.
        order[:] = 1, 0
        await dbos.sleep_async(2 * HOUR)

    handle = shop.start_until_suspended(body)
    shop.clock.advance(4 * HOUR)

    assert result(handle) is None


def test_a_released_wait_keeps_its_step_id_in_a_spawned_task(shop):
    async def body():
        child = await await_message.start_async()
        return await child.result_async()

    async def decorated():
        return await asyncio.create_task(body())

    handle = shop.start_until_suspended(body)
    for as_released in (
        "delete from dbos.log_frontiers",
        "update dbos.operation_outputs set log_position = null, clock_ms = null",
    ):
        shop.db.execute(f"{as_released} where workflow_uuid = %s", [handle.workflow_id])
    shop.deploy(handle, decorated)
    shop.app.send(f"{handle.workflow_id}-0", "go")

    assert result(handle) == "go"
    assert [step[0] for step in recorded_steps(shop.db, handle)] == [0, 1]


def test_a_step_that_is_backing_off_moves_to_another_task(shop, check):  # noqa: F811
    @dbos.step(name="charge", max_attempts=2, retry_interval=HOUR)
    async def charge():
        raise ValueError("declined")

    async def body():
        await charge()

    async def changed():
        await asyncio.create_task(body())

    handle = shop.start_until_suspended(body)
    assert check() == {}

    shop.deploy(handle, changed)
    assert check() == {handle.workflow_id: "diverged"}


@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
def test_a_receive_that_was_never_suspended_is_known_by_its_timer(shop, world, is_async):
    def body(is_changed):
        if is_changed:
            world.do_sync("inserted")
        dbos.recv(timeout=None)

    async def body_async(is_changed):
        if is_changed:
            await world.do("inserted")
        await dbos.recv_async(timeout=None)

    handle = shop.start_until_suspended(partial(body_async if is_async else body, False))
    shop.app.cancel_workflow(handle.workflow_id)
    for table in "log_frontiers", "waits":
        shop.db.execute(f"delete from dbos.{table} where workflow_uuid = %s", [handle.workflow_id])

    shop.deploy(handle, partial(body_async if is_async else body, True))
    shop.app.resume_workflow(handle.workflow_id)

    with pytest.raises(dbos.UnexpectedStep):
        result(handle)
    assert world.ran == []
