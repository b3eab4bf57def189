import asyncio

import pytest

import dbos_pg as dbos
from tests.cli.conftest import run  # noqa: F401
from tests.support import wait_until
from tests.workflows.conftest import client, crash_once, flavour, gate  # noqa: F401
from tests.workflows.helpers import as_sync, column, wait_until_async


@pytest.fixture
def hold(flavour, gate):  # noqa: F811
    """Waits at the gate, in the flavour under test."""
    return gate.enter if flavour is as_sync else gate.enter_async


@pytest.fixture
def until(flavour):  # noqa: F811
    """Waits for a condition, in the flavour under test."""
    if flavour is as_sync:
        return wait_until
    return lambda predicate: asyncio.wait_for(wait_until_async(predicate), 30)


@pytest.fixture
def workflow_of(app, flavour):  # noqa: F811
    """Makes the step "work" of a body, and gives a workflow that calls it, with the id "w"."""

    def workflow_of(body, on=app, **options):
        step = dbos.step(name="work", **options)(flavour(body))

        @on.workflow(name="job")
        @flavour
        def job():
            return (yield step())

        return job.options(workflow_id="w")

    return workflow_of


@pytest.fixture
def stored(db):
    return lambda: column(db, "select progress from dbos.step_progress order by function_id")


@pytest.fixture(autouse=True)
def _invariants_hold(db):
    yield
    assert db.execute("select * from dbos.check_invariants()").fetchall() == []
