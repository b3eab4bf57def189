from types import SimpleNamespace

import pytest

import dbos_pg as dbos
from tests.workflows.conftest import client, crash_once, flavour, gate, held_step  # noqa: F401
from tests.workflows.helpers import as_sync


@pytest.fixture
def calls(flavour):  # noqa: F811
    """The durable calls of the flavour under test, all under their sync names."""
    suffix = "" if flavour is as_sync else "_async"
    names = "sleep send send_bulk recv set_event get_event write_stream close_stream read_stream"
    return SimpleNamespace(
        next=next if flavour is as_sync else anext,
        **{name: getattr(dbos, name + suffix) for name in names.split()},
    )
