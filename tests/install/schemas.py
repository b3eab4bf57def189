"""Installing, dumping and restoring whole schemas."""

import subprocess

import pytest

from dbos_pg.db import installer
from tests.support.awkward import as_superuser


def install_release(sql, connection):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(installer, "SQL_DIRECTORY", sql)
        return installer.install(connection)


def value(connection, query):
    return connection.execute(query).fetchone()[0]


def psql(server, url, script):
    command = [server.binaries / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", url]
    subprocess.run(command, input=script, encoding="utf-8", stdout=subprocess.DEVNULL, check=True)


def pg_dump(server, url, *options):
    return subprocess.check_output([server.binaries / "pg_dump", *options, url], encoding="utf-8")


def dump(server, url, *options):
    """The lines of schema dbos, to compare."""
    text = pg_dump(server, as_superuser(url), "--schema=dbos", "--no-owner", *options)
    # Its backslash commands hold a random key.
    return [line for line in text.splitlines() if not line.startswith("\\")]
