"""A run that has ended is freed at once."""

import gc
import weakref

import pytest

import dbos_pg as dbos
from dbos_pg.run.context import place
from tests.support import wait_until


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("is_async", [False, True])
def test_a_finished_run_needs_no_cycle_collector(app, no_collector, is_async):
    runs = []

    @dbos.step
    def double(number: int) -> int:
        return 2 * number

    @dbos.step
    async def double_async(number: int) -> int:
        return 2 * number

    def body() -> int:
        runs.append(weakref.ref(place.get()))
        return double(double(1))

    async def body_async() -> int:
        runs.append(weakref.ref(place.get()))
        return await double_async(await double_async(1))

    app.workflow(name="job")(body_async if is_async else body)
    with app:
        assert app.enqueue("job").result() == 4
        [run] = runs
        wait_until(lambda: run() is None, 5)
