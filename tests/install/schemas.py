"""Installing, dumping and restoring whole schemas."""

import subprocess

import pytest

from dbos_pg.db import installer
from tests.support import wait_until
from tests.support.awkward import as_superuser


def install_release(sql, connection, wait=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(installer, "SQL_DIRECTORY", sql)
        return installer.install(connection, wait)


def wait_until_watching(db, upgrader):
    """Until the upgrade waits for the tables' holders to leave, with no lock queued."""
    is_watching = "select wait_event = 'PgSleep' from pg_stat_activity where pid = %s"
    pid = upgrader.info.backend_pid
    wait_until(lambda: db.execute(is_watching, [pid]).fetchone()[0])


def value(connection, query):
    return connection.execute(query).fetchone()[0]


def psql(server, url, script):
    command = [server.binaries / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=script, encoding="utf-8", stdout=subprocess.DEVNULL, check=True)


def pg_dump(server, url, *options):
    return subprocess.check_output([server.binaries / "pg_dump", *options, url], encoding="utf-8")


def dump(server, url, *options):
    """The lines of schema dbos, to compare."""
    # That table's one row is the time of the installation.
    options = ("--no-owner", "--exclude-table-data=dbos.timing_progress", *options)
    text = pg_dump(server, as_superuser(url), "--schema=dbos", *options)
    # Its backslash commands hold a random key.
    return [line for line in text.splitlines() if not line.startswith("\\")]
