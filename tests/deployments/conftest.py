import shutil

import pytest

from dbos_pg.db.connection import connect
from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from dbos_pg.devserver.programs import hand_over
from tests.deployments.helpers import column, open_bank
from tests.deployments.network import Network
from tests.support import wait_until
from tests.support.workers import launch_worker, ledger, spawn_worker

__all__ = ["launch_worker", "ledger", "spawn_worker"]


@pytest.fixture
def network(spawn):
    return Network(spawn)


@pytest.fixture
def primary(tmp_path):
    with DevServer(tmp_path / "primary", fsync=False) as server:
        with connect(server.url()) as connection:
            install(connection)
        open_bank(server.url())
        yield server


@pytest.fixture
def standby(primary, tmp_path):
    """A synchronous standby, on which a commit can be read as soon as it is acknowledged."""
    primary.stop()
    data = shutil.copytree(tmp_path / "primary" / "data", tmp_path / "standby" / "data")
    (data / "standby.signal").touch()
    for path in [data, *data.rglob("*")]:
        hand_over(path)
    primary.start()
    with DevServer(
        data.parent, fsync=False, settings={"primary_conninfo": primary.url()}
    ) as server:
        column(primary.url(), "alter system set synchronous_standby_names = '*'")
        column(primary.url(), "alter system set synchronous_commit = remote_apply")
        column(primary.url(), "select pg_reload_conf()")
        states = "select sync_state from pg_stat_replication"
        wait_until(lambda: column(primary.url(), states) == ["sync"])
        yield server
