import pytest

import dbos_pg as dbos
from tests.workflows.helpers import CrashOnce, Gate, as_async, as_sync


@pytest.fixture(params=[as_sync, as_async], ids=["sync", "async"])
def flavour(request):
    """Decorates a body, so that a test runs once with `def` and once with `async def`."""
    return request.param


@pytest.fixture
def gate(make_app):
    # Depends on make_app so that it opens before the apps are shut down.
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def held_step(flavour, gate):
    """A step called "hold", which waits at the gate."""

    def hold(who=None):
        gate.enter(who)

    async def hold_async(who=None):
        await gate.enter_async(who)

    return dbos.step(name="hold")(hold if flavour is as_sync else hold_async)


@pytest.fixture
def crash_once():
    return CrashOnce()


@pytest.fixture
def echo(app):
    """A workflow of `app` that returns its argument. The app also has the queue "orders"."""
    app.queue("orders")

    @app.workflow
    def echo(value=None):
        return value

    return echo


@pytest.fixture
def client(database_url):
    with dbos.Client(database_url, application="shop") as client:
        yield client
