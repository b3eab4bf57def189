import pytest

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
