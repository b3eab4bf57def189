"""Step ids, replay, and what a step knows of itself."""

import asyncio
import contextlib

import pytest

import dbos_pg as dbos
from tests.workflows.helpers import PARKED, column, recorded_steps, wait_until_async


def test_a_replay_repeats_no_recorded_step(app, db, flavour, crash_once):
    ran = []

    @dbos.step
    @flavour
    def work(label):
        ran.append(label)
        return label

    @dbos.step(name="refuse")
    @flavour
    def fail():
        ran.append("fail")
        raise LookupError("no stock")

    @app.workflow
    @flavour
    def checkout():
        first = yield work("a")
        try:
            yield fail()
        except LookupError as error:
            second = str(error)
        crash_once()
        return [first, second, (yield work(label="b"))]

    with app:
        handle = checkout.start()
        assert handle.result() == ["a", "no stock", "b"]
    assert ran == ["a", "fail", "b"]
    assert recorded_steps(db, handle) == [(0, "work", "a"), (1, "refuse", None), (2, "work", "b")]


def test_a_workflow_goes_on_only_once_its_checkpoint_is_committed(app, db, flavour):
    @dbos.step
    @flavour
    def work():
        pass

    @app.workflow
    @flavour
    def checkout():
        yield work()
        return column(db, "select name from dbos.steps")

    with app:
        assert checkout.start().result() == ["work"]


def test_ids_follow_the_order_of_writing_not_of_awaiting(app, db, crash_once):
    ran = []

    @dbos.step
    async def work(label, after=None):
        await wait_until_async(lambda: after is None or after in ran)
        ran.append(label)
        return label

    @app.workflow
    async def checkout():
        late, unused, early = work("late"), work("unused"), work("early")
        unused.close()
        results = [await early, await asyncio.create_task(late)]
        results += await asyncio.gather(work("slow", after="fast"), work("fast"))
        crash_once()
        return results

    with app:
        handle = checkout.start()
        assert handle.result() == ran[:2] + ran[:1:-1] == ["early", "late", "slow", "fast"]
    steps = [(step_id, output) for step_id, _, output in recorded_steps(db, handle)]
    assert steps == [(0, "late"), (2, "early"), (3, "slow"), (4, "fast")]


def test_a_call_refused_while_it_is_built_spends_no_id(app, db):
    @dbos.step
    def blocking():
        pass

    @app.workflow
    async def checkout():
        with contextlib.suppress(dbos.InvalidArgument):
            blocking()
        return await dbos.run_step_async("where", dbos.step_id)

    with app:
        assert checkout.start().result() == 0


def test_outside_a_workflow_a_step_is_a_plain_call():
    value = object()

    @dbos.step
    def work():
        return value, dbos.workflow_id(), dbos.step_id(), dbos.step_status()

    @dbos.step
    async def work_async():
        return work()

    assert work() == asyncio.run(work_async()) == (value, None, None, None)
    assert dbos.run_step("work", lambda given: given, value) is value
    assert asyncio.run(dbos.run_step_async("work", lambda given: given, value)) is value
    assert dbos.idempotency_key() != dbos.idempotency_key()


def test_a_nested_step_takes_no_id(app, db, flavour):
    @dbos.step
    @flavour
    def inner():
        return dbos.step_id()

    @dbos.step
    @flavour
    def outer():
        return (yield inner())

    @app.workflow
    @flavour
    def checkout():
        return [(yield outer()), (yield outer()), (yield inner())]

    with app:
        handle = checkout.start()
        assert handle.result() == [0, 1, 2]
    assert [name for _, name, _ in recorded_steps(db, handle)] == ["outer", "outer", "inner"]


def test_a_running_sibling_does_not_put_the_body_inside_a_step(app, db, gate):
    @dbos.step
    async def slow():
        await gate.enter_async()
        return dbos.step_id()

    @dbos.step
    async def quick():
        return dbos.step_id()

    @app.workflow
    async def checkout():
        sibling = asyncio.create_task(slow())
        await wait_until_async(lambda: gate.arrivals)
        seen = [dbos.step_id(), await quick()]
        gate.open()
        return [*seen, await sibling, dbos.step_id()]

    with app:
        assert checkout.start().result() == [None, 1, 0, None]


def test_only_a_step_has_a_status(app, flavour):
    @dbos.step
    @flavour
    def look():
        status = dbos.step_status()
        return [dbos.workflow_id(), status.step_id, status.attempt, status.max_attempts]

    @app.workflow
    @flavour
    def checkout():
        return [(yield look()), dbos.step_id(), dbos.step_status()]

    with app:
        assert checkout.options(workflow_id="w").start().result() == [["w", 0, 1, 1], None, None]


@pytest.mark.parametrize("change", ["name", "kind"])
def test_a_replay_that_differs_parks_the_workflow(app, db, flavour, crash_once, change):
    ran, is_fixed = [], False

    def make_step(name):
        return dbos.step(name=name)(flavour(lambda: ran.append(name)))

    reserve, charge, refund = map(make_step, ["reserve", "charge", "refund"])

    @app.workflow
    @flavour
    def checkout():
        yield reserve()
        is_renamed = change == "name" and crash_once.has_crashed and not is_fixed
        with contextlib.suppress(Exception):
            yield refund() if is_renamed else charge()
        if change == "kind" and not is_fixed:
            db.execute("update dbos.operation_outputs set kind = 'child' where function_id = 1")
        crash_once()
        return "done"

    with app:
        handle = checkout.start()
        with pytest.raises(dbos.UnexpectedStep):
            handle.result()
        status = handle.status()
        assert status.status == PARKED
        for word in ("1", "charge", "refund" if change == "name" else "child"):
            assert word in status.reason

        is_fixed = True
        db.execute("update dbos.operation_outputs set kind = 'step'")
        app.resume_workflow(handle.workflow_id)
        assert handle.result() == "done"
    assert ran == ["reserve", "charge"]
