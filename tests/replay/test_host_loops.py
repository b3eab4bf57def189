"""Under `async with app`, bodies share the application's event loop."""

import asyncio
import sys
import time
from functools import partial

import pytest
import uvloop

import dbos_pg as dbos
from tests.replay.helpers import PATIENCE, Replayed, serve, workflow_of
from tests.replay.races import RACES, decide_everything


def eager_loop():
    loop = asyncio.new_event_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    return loop


needs_3_12 = pytest.mark.skipif(sys.version_info < (3, 12), reason="no eager tasks")


@pytest.fixture(
    params=[
        pytest.param(asyncio.new_event_loop, id="asyncio"),
        pytest.param(uvloop.new_event_loop, id="uvloop"),
        pytest.param(eager_loop, id="eager", marks=needs_3_12),
    ]
)
def run_on_loop(request, app):
    async def with_app(main):
        async with serve(app), asyncio.timeout(PATIENCE):
            return await main()

    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda main: runner.run(with_app(main))


async def run(body):
    workflow, name = workflow_of(body)
    return await workflow(name)


def test_races_are_decided_again(run_on_loop, world):
    replayed = Replayed(partial(decide_everything, world))

    run_on_loop(partial(run, replayed.body))

    assert replayed.decision == {name: race.decision for name, race in RACES.items()}
    assert sorted(world.ran) == sorted(step for race in RACES.values() for step in race.steps)


def test_the_applications_tasks_and_timers_are_its_own(run_on_loop, world):
    loops, events = [], []

    @dbos.step
    async def spawn_for_later() -> None:
        loops.append(asyncio.get_running_loop())
        asyncio.get_running_loop().call_later(0.01, world.note, "step's timer")

    async def body():
        await spawn_for_later()
        async with asyncio.timeout(600):
            return await asyncio.gather(world.do_each("a", after="ticked"), world.do_each("b"))

    async def tick():
        events.append("task began")
        began = time.monotonic()
        await asyncio.sleep(0.03)
        return time.monotonic() - began, dbos.workflow_id()

    async def main():
        loop = asyncio.get_running_loop()
        factory = loop.get_task_factory()
        workflow = asyncio.create_task(run(body))
        await world.until("heard b")
        await world.until("step's timer")

        ticker = asyncio.create_task(tick())
        events.append("task made")
        slept, workflow_id = await ticker
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(asyncio.Event().wait(), 0.01)
        world.note("ticked")

        assert await workflow == [["a"], ["b"]]
        assert (type(ticker), workflow_id, loops) == (asyncio.Task, None, [loop])
        assert slept > 0.02
        assert loop.get_task_factory() is factory
        assert events[0] == ("task began" if factory else "task made")

    run_on_loop(main)


def test_a_body_awaits_the_applications_future_and_task(run_on_loop, world):
    async def main():
        future = asyncio.get_running_loop().create_future()

        async def answer():
            await world.until("heard a")
            future.set_result("future")
            await world.until("waiting")
            return "task"

        task = asyncio.create_task(answer())

        async def body():
            gathered = await asyncio.gather(future, world.do_each("a"))
            slow = asyncio.create_task(world.do("slow", after="picked"))
            world.note("waiting")
            [done], _ = await asyncio.wait([task, slow], return_when=asyncio.FIRST_COMPLETED)
            world.note("picked")
            return [*gathered, done.result(), await slow]

        return await run(body)

    assert run_on_loop(main) == ["future", ["a"], "task", "did slow"]
    assert world.ran == ["a", "slow"]


LEAVES_A_RUN_ON_A_CLOSED_LOOP = """
import asyncio, sys, dbos_pg as dbos

app, began = dbos.DBOS("shop", database_url=sys.argv[1]), asyncio.Event()

@app.workflow
async def job() -> None:
    began.set()
    await dbos.recv_async(timeout=None)

async def main():
    await app.launch_async()
    await job.start_async()
    await began.wait()

loop = asyncio.new_event_loop()
loop.run_until_complete(main())
loop.close()
app.shutdown(timeout=0)
"""


def test_a_shutdown_finishes_on_the_thread_of_a_loop_that_has_closed(spawn, database_url):
    process = spawn(sys.executable, "-c", LEAVES_A_RUN_ON_A_CLOSED_LOOP, database_url)
    assert process.wait(PATIENCE) == 0
