import re

import pytest

from tests.support.awkward import as_superuser
from tests.support.processes import DBOS_PG
from tests.support.waiting import wait_until
from tests.ui.helpers import open_dashboard


@pytest.fixture
def dashboard(database_url):
    return open_dashboard(database_url)


@pytest.fixture
def enqueue(db):
    """Enqueues a workflow that no worker serves."""

    def enqueue(workflow_id, name="greet", args="[]", queue="mail"):
        statement = "select dbos.enqueue(%s, %s, %s, workflow_id => %s)"
        db.execute(statement, [name, args, queue, workflow_id])

    return enqueue


@pytest.fixture
def address(database_url, spawn):
    """Where a real `dbos-pg ui` listens."""
    server = spawn(*DBOS_PG, "ui", "--port", 0, "--database-url", as_superuser(database_url))
    return wait_until(lambda: re.search(r"http://127\.0\.0\.1:\d+", server.log))[0]


@pytest.fixture
def browser():
    # Not every environment that runs these tests has selenium.
    from tests.ui.browser import open_browser

    with open_browser() as opened:
        opened.implicitly_wait(30)
        yield opened
