import importlib
import uuid

import psycopg
import pytest

import dbos_pg as dbos
from dbos_pg.testing import Clock
from tests.conftest import _database, _product_url
from tests.replay.helpers import HOUR, Replayed, Shop, World, result, serve
from tests.support.awkward import as_superuser
from tests.workflows.conftest import crash_once  # noqa: F401


@pytest.fixture(scope="module")
def shared_shop(server, executor, template):
    # This takes seconds, for which a body that did it would hold up the loop.
    importlib.import_module("tests.replay.travel_agent")
    with _database(executor, f"test_{uuid.uuid4().hex}", template) as name:
        url = _product_url(server, name)
        with (
            serve(dbos.DBOS("shop", url, shutdown_timeout=1, strict=True)) as app,
            psycopg.connect(as_superuser(url), autocommit=True) as db,
        ):
            yield Shop(app, url, db, Clock(db))


@pytest.fixture
def shop(shared_shop):
    yield shared_shop
    shared_shop.cancel_unfinished()


@pytest.fixture
def world():
    world = World()
    yield world
    world.end()


@pytest.fixture
def after_crash(shop):
    """Gives what a body decided, having seen that it decides the same after a crash."""

    def after_crash(body):
        replayed = Replayed(body, "crash")
        shop.run(replayed.body)
        return replayed.decision

    return after_crash


@pytest.fixture
def after_suspension(shop):
    """Gives what a body decided, having seen that it decides the same after a suspension."""

    def after_suspension(body):
        replayed = Replayed(body, "suspension")
        handle = shop.start(replayed.body)
        shop.clock.advance(2 * HOUR)
        result(handle)
        return replayed.decision

    return after_suspension


@pytest.fixture(params=["after_crash", "after_suspension"])
def replayed(request):
    return request.getfixturevalue(request.param)
