"""Real Postgres for every test: one server a pytest process, and one database a test.

With AWKWARD=1, the product connects as an owner who is no superuser, to databases with the defaults
of tests/support/awkward.py. `db` and `connect()` stay the superuser's, with plain settings.
With ODD_SCHEMA=1, the engine is in a schema whose name needs every kind of quoting.
"""

import os
import uuid
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from pytest_postgresql.executors.noop import NoopExecutor
from pytest_postgresql.janitor import DatabaseJanitor

from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer
from dbos_pg.devserver.server import SUPERUSER
from tests.support.apps import app, make_app  # noqa: F401
from tests.support.awkward import as_superuser, make_awkward
from tests.support.odd_schema import use_odd_schema
from tests.support.processes import Process

IS_AWKWARD = os.environ.get("AWKWARD", "") not in ("", "0")
HAS_ODD_SCHEMA = os.environ.get("ODD_SCHEMA", "") not in ("", "0")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_database():
    """Keep tests, and the processes that they start, away from the developer's own database."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in ("DBOS_DATABASE_URL", "DBOS_SCHEMA") or (
                name.startswith("PG") and name != "PG_BIN"
            ):
                patch.delenv(name)
        patch.setenv("PGHOST", "/nonexistent")
        if HAS_ODD_SCHEMA:
            use_odd_schema(patch)
        yield


@pytest.fixture(scope="session")
def server():
    """The shared server. A test that stops or reconfigures one takes `private_server`."""
    with DevServer(fsync=False, settings={"max_connections": 300}) as server:
        yield server


@pytest.fixture(scope="session")
def executor(server):
    # pytest-postgresql's own launcher fails as root, so it is only told where the server is.
    return NoopExecutor(server.host, server.port, SUPERUSER, options="", dbname="dbos")


@pytest.fixture(scope="session")
def template(server, executor):
    """The name of a database with the schema installed, to clone."""
    with _database(executor, executor.template_dbname) as name:
        _install(_product_url(server, name))
        yield name


@pytest.fixture
def database_url(server, executor, template):
    """A fresh database with the schema installed."""
    with _database(executor, f"test_{uuid.uuid4().hex}", template) as name:
        yield _product_url(server, name)


@pytest.fixture
def empty_database_url(server, executor):
    """A fresh database with nothing in it."""
    with _database(executor, f"empty_{uuid.uuid4().hex}") as name:
        yield _product_url(server, name)


@pytest.fixture
def connect(database_url):
    """Opens connections, in autocommit mode unless told otherwise, and closes them afterwards."""
    with ExitStack() as cleanup:

        def connect(url=None, *, autocommit=True, **options):
            url = url or as_superuser(database_url)
            connection = psycopg.connect(url, autocommit=autocommit, **options)
            cleanup.callback(connection.close)
            return connection

        yield connect


@pytest.fixture
def db(connect):
    """An autocommit connection to `database_url`."""
    return connect()


@pytest.fixture
def private_server():
    """A server of the test's own, to stop or restart, with the schema installed at its `url()`."""
    with DevServer(fsync=False) as server:
        _install(server.url())
        yield server


@pytest.fixture
def spawn(tmp_path, tmp_path_factory):
    """Starts a command in `tmp_path`. Afterwards its process group is killed and its log shown."""
    processes = []

    def spawn(*command, cwd=tmp_path, env=None):
        processes.append(Process(command, tmp_path_factory.mktemp("logs"), cwd=cwd, env=env))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill_group()
        print(f"{process.args} wrote:\n{process.output}{process.log}")


@contextmanager
def _database(executor, name, template=None):
    with DatabaseJanitor(
        user=executor.user,
        host=executor.host,
        port=executor.port,
        dbname=name,
        template_dbname=template,
    ):
        yield name


def _product_url(server, name):
    return make_awkward(server, name) if IS_AWKWARD else server.url(name)


def _install(url):
    with psycopg.connect(url, autocommit=True) as connection:
        install(connection)
