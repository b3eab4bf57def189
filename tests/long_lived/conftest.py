from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from tests.support import wait_until
from tests.workflows.conftest import client, crash_once, flavour, gate, held_step  # noqa: F401
from tests.workflows.helpers import as_sync, column


@pytest.fixture
def twin(flavour):  # noqa: F811
    """Gives an object's method in the flavour under test."""
    return lambda owner, name: getattr(owner, name if flavour is as_sync else f"{name}_async")


@pytest.fixture
def calls(twin):
    names = "ask sleep recv recv_request set_event write_stream patch"
    return SimpleNamespace(**{name: twin(dbos, name) for name in names.split()})


@pytest.fixture
def log(flavour):  # noqa: F811
    """A step that appends to `log.entries`."""
    entries = []

    @dbos.step(name="log")
    @flavour
    def log(entry):
        entries.append(entry)

    log.entries = entries
    return log


@pytest.fixture
def suspended(db):
    query = "select 1 from dbos.waits where workflow_uuid = %s"
    return lambda workflow_id: wait_until(lambda: column(db, query, workflow_id))


@pytest.fixture(autouse=True)
def _invariants_hold(db):
    yield
    assert db.execute("select * from dbos.check_invariants()").fetchall() == []
