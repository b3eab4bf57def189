"""Changed code parks before any new step runs, and `dbos-pg check` says so beforehand."""

import asyncio
import sys
from functools import partial
from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from tests.cli.conftest import run  # noqa: F401
from tests.replay.helpers import HOUR, World, await_message, result, serve
from tests.replay.races import RACES


@pytest.fixture
def database_url(shop):
    return shop.url


@pytest.fixture
def check(run, monkeypatch, world):  # noqa: F811
    """Gives each workflow's problem, having seen that no step ran."""
    deployed = SimpleNamespace(app=serve(dbos.DBOS("shop")), __spec__=None)
    monkeypatch.setitem(sys.modules, "deployed", deployed)

    def check():
        before = list(world.ran)
        ran = run("check deployed:app --json")
        assert (world.ran, ran.status) == (before, 1 if ran.json else 0)
        return {each["workflow_id"]: each["problem"] for each in ran.json}

    return check


@pytest.fixture
def assert_parks(shop, world, check):
    """The old code must wait for a message, to itself or to its children."""

    def assert_parks(old, new):
        handle = shop.start_until_suspended(old)
        assert check() == {}
        before = list(world.ran)

        shop.deploy(handle, new)
        assert check() == {handle.workflow_id: "diverged"}
        for each in shop.app.list_workflows(status="PENDING"):
            shop.app.send(each.workflow_id, "go")
        with pytest.raises(dbos.UnexpectedStep):
            result(handle)
        assert world.ran == before

        shop.deploy(handle, old)
        shop.app.resume_workflow(handle.workflow_id)
        return result(handle)

    return assert_parks


@pytest.mark.parametrize("wait", ["recv", "result", "join"])
def test_a_step_is_inserted_before_a_wait_of_a_sync_body(assert_parks, world, wait):
    def body(is_changed):
        children = await_message.start_many([(), ()])
        if is_changed:
            world.do_sync("inserted")
        match wait:
            case "recv":
                return dbos.recv(timeout=None)
            case "result":
                return children[0].result()
            case "join":
                return dbos.join_workflows(children)[0]

    assert assert_parks(partial(body, False), partial(body, True)) == "go"


@pytest.mark.parametrize("wait", ["recv", "result", "join"])
def test_a_step_is_inserted_before_a_wait_of_an_async_body(assert_parks, world, wait):
    async def body(is_changed):
        children = await await_message.start_many_async([(), ()])
        if is_changed:
            await world.do("inserted")
        match wait:
            case "recv":
                return await dbos.recv_async(timeout=None)
            case "result":
                return await children[0].result_async()
            case "join":
                return (await dbos.join_workflows_async(children))[0]

    assert assert_parks(partial(body, False), partial(body, True)) == "go"


@pytest.mark.parametrize(
    "helpers",
    [
        pytest.param("new a b", id="added first"),
        pytest.param("a b new", id="added last"),
        pytest.param("b", id="first removed"),
        pytest.param("a", id="last removed"),
    ],
)
def test_a_helper_task_is_added_or_removed(assert_parks, world, helpers):
    async def helper(name):
        return await dbos.run_step_async(name, world.do, name)

    async def body(names):
        outcomes = await asyncio.gather(*map(helper, names.split()))
        return [*outcomes, await dbos.recv_async(timeout=None)]

    assert assert_parks(partial(body, "a b"), partial(body, helpers)) == ["did a", "did b", "go"]


def test_check_passes_unchanged_concurrent_bodies(shop, check):
    async def body(race, world):
        await race.body(world)
        async with asyncio.timeout(HOUR):
            await asyncio.gather(dbos.recv_async(timeout=None), asyncio.sleep(HOUR / 2))

    handles = [shop.start(partial(body, race, World())) for race in RACES.values()]
    shop.wait_until_suspended(*handles)

    assert check() == {}


def test_a_patch_in_concurrent_tasks(shop, world, check):
    async def ship(item, is_patched):
        await world.do_each(f"pack {item}")
        is_insured = is_patched and await dbos.patch_async("insurance")
        if is_insured:
            await world.do_each(f"insure {item}")
        await dbos.recv_async(item, timeout=None)
        is_tracked = is_patched and await dbos.patch_async("tracking")
        return [is_insured, is_tracked]

    async def body(is_patched):
        return await asyncio.gather(ship("a", is_patched), ship("b", is_patched))

    old, new = shop.start(partial(body, False)), shop.start(partial(body, True))
    shop.wait_until_suspended(old, new)
    shop.deploy(old, partial(body, True))
    assert check() == {}
    for handle in old, new:
        shop.app.send(handle.workflow_id, "go", "b")
        shop.wait_until_suspended(handle)
        shop.app.send(handle.workflow_id, "go", "a")

    assert result(old) == [[False, True]] * 2
    assert result(new) == [[True, True]] * 2
    assert sorted(world.ran) == ["insure a", "insure b", "pack a", "pack a", "pack b", "pack b"]


def test_a_run_keeps_to_the_old_code_once_any_task_has_passed_the_patch(shop, world):
    async def ship(item, is_patched):
        await dbos.recv_async(item, timeout=None)
        is_new = is_patched and await dbos.patch_async("courier")
        return await world.do(f"{'courier' if is_new else 'post'} {item}")

    async def body(is_patched):
        outcomes = await asyncio.gather(ship("a", is_patched), ship("b", is_patched))
        await dbos.sleep_async(HOUR)
        return outcomes

    handle = shop.start(partial(body, False))
    shop.app.send(handle.workflow_id, "go", "a")
    shop.wait_until_suspended(handle)
    shop.deploy(handle, partial(body, True))
    shop.app.send(handle.workflow_id, "go", "b")
    shop.clock.advance(2 * HOUR)

    assert result(handle) == ["did post a", "did post b"]
    assert world.ran == ["post a", "post b"]
