import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from psycopg import sql

from tests.sql.engine import call


@pytest.fixture
def make_role(db):
    """Roles belong to the whole server, so each has a name of its own, and is dropped."""
    names = []

    def make_role(*levels, application=None):
        names.append(name := f"O'Role \"{uuid.uuid4().hex}")
        db.execute(sql.SQL("create role {} login password 'secret'").format(sql.Identifier(name)))
        for level in levels:
            call(db, "grant_access", name, level)
        if application:
            call(db, "grant_access", name, "worker", application)
        return name

    yield make_role
    for name in names:
        db.execute(sql.SQL("drop owned by {0} cascade; drop role {0}").format(sql.Identifier(name)))


@pytest.fixture
def acting(connect):
    def acting(role):
        connection = connect()
        connection.execute(sql.SQL("set role {}").format(sql.Identifier(role)))
        return connection

    return acting


@pytest.fixture
def background(connect, db):
    """Runs a statement on a connection of its own. The future has its `pid`."""
    started = []
    with ThreadPoolExecutor() as pool:

        def background(statement, *parameters):
            connection = connect()
            pid = connection.info.backend_pid
            started.append(future := pool.submit(connection.execute, statement, parameters or None))
            future.pid = pid
            return future

        yield background
        for future in started:
            db.execute("select pg_terminate_backend(%s)", [future.pid])


@pytest.fixture
def warnings(db):
    heard = []
    db.add_notice_handler(
        lambda notice: notice.severity == "WARNING" and heard.append(notice.message_primary)
    )
    return heard
