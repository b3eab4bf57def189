import asyncio

import pytest

from dbos_pg.contrib import sqlalchemy as contrib
from tests.workflows.conftest import crash_once  # noqa: F401


@pytest.fixture(autouse=True)
def entries(db):
    """Gives the committed entries."""
    db.execute("""
        create table account (id integer primary key, balance integer not null);
        create table entry (
            id serial primary key,
            text text not null unique,
            detail jsonb,
            account_id integer references account deferrable initially deferred
        );
        insert into account values (1, 0)
    """)
    return lambda: [text for (text,) in db.execute("select text from entry order by text")]


@pytest.fixture(params=["sync", "async"])
def is_async(request):
    return request.param == "async"


@pytest.fixture
def transaction(is_async):
    """Declares a sync body as a step of either kind."""

    def transaction(body, **options):
        async def in_greenlet(session, *args):
            return await session.run_sync(body, *args)

        return contrib.transaction(name=body.__name__, **options)(in_greenlet if is_async else body)

    return transaction


@pytest.fixture
def run(app, is_async):
    """Calls a step in a workflow of its own, and gives the result."""
    calls = []

    async def calls_async(index):
        return await calls[index]()

    workflow = app.workflow(name="calls")(calls_async if is_async else lambda i: calls[i]())
    app.launch()

    def run(step, *args):
        calls.append(lambda: step(*args))
        return workflow.start(len(calls) - 1).result(timeout=30)

    return run


@pytest.fixture
def outside(is_async):
    return lambda step, *args: asyncio.run(step(*args)) if is_async else step(*args)
