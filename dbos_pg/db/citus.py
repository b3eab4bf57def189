"""The nodes of a Citus cluster, as its coordinator lists them."""

from typing import NamedTuple

from psycopg.conninfo import make_conninfo

from dbos_pg.db.connection import Connection, Settings, for_psycopg


class Node(NamedTuple):
    number: int
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def settings(self, coordinator: Settings) -> Settings:
        """The same database, role and password, on this node."""
        others = {key: value for key, value in coordinator.items() if key != "hostaddr"}
        return Settings(others, host=self.host, port=self.port)

    def url(self, coordinator: Settings) -> str:
        given = for_psycopg(self.settings(coordinator))
        return make_conninfo(**{key: given[key] for key in given.keys() - {"autocommit"}})


def is_coordinator(connection: Connection) -> bool:
    statement = (
        "select exists (select from pg_catalog.pg_proc as own"
        " join pg_catalog.pg_namespace as home on own.pronamespace = home.oid"
        " where own.proname = '_enqueue_for' and home.nspname = %s)"
    )
    [(found,)] = connection.rows(statement, [connection.schema])
    return bool(found)


def nodes(connection: Connection) -> list[Node]:
    statement = (
        "select groupid, nodename, nodeport from pg_catalog.pg_dist_node"
        " where groupid <> 0 and noderole = 'primary' and isactive order by groupid"
    )
    return [Node(*row) for row in connection.rows(statement, [])]
