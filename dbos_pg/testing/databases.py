"""A database for each test, cloned from one that has the schema."""

import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import quote, urlencode

from psycopg import sql

from dbos_pg.db.connection import connect, connection_settings
from dbos_pg.db.installer import install
from dbos_pg.devserver import DevServer


class Databases:
    """Makes throwaway databases that have the schema. `open_databases` gives one."""

    def __init__(self, server_url: str, template: str) -> None:
        self._server_url, self._template = server_url, template

    @contextmanager
    def fresh(self) -> Iterator[str]:
        """Gives the URL of a database that lasts as long as the block."""
        with _database(self._server_url, self._template) as name:
            yield _url(self._server_url, name)


@contextmanager
def open_databases(server_url: str | None = None, schema: str | None = None) -> Iterator[Databases]:
    """On the given server, or else on a private one."""
    with ExitStack() as cleanup:
        server_url = server_url or cleanup.enter_context(DevServer(fsync=False)).url()
        template = cleanup.enter_context(_database(server_url, "template0"))
        with connect(_url(server_url, template), schema) as connection:
            install(connection)
        yield Databases(server_url, template)


@contextmanager
def _database(server_url: str, template: str) -> Iterator[str]:
    name = f"dbos_test_{uuid.uuid4().hex}"
    _execute(server_url, "create database {} template {}", name, template)
    try:
        yield name
    finally:
        _execute(server_url, "drop database {} with (force)", name)


def _execute(server_url: str, statement: str, *names: str) -> None:
    with connect(server_url) as connection:
        connection.execute(sql.SQL(statement).format(*map(sql.Identifier, names)))


def _url(server_url: str, name: str) -> str:
    ours = connection_settings("dbname=any")
    given = {
        key: value
        for key, value in connection_settings(server_url).items()
        if key != "dbname" and value != ours.get(key)
    }
    return f"postgresql:///{name}?{urlencode(given, safe='/', quote_via=quote)}"
