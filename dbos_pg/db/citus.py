"""The nodes of a Citus cluster, as its coordinator lists them."""

import re
from typing import NamedTuple

import psycopg
from psycopg.conninfo import make_conninfo

from dbos_pg.db.connection import Connection, Settings, for_psycopg

# Citus has no codes of its own, but an error names the file that raised it.
_REPORTS_NODES = ("adaptive_executor.c", "connection_management.c", "remote_commands.c")
_COMMITS_ON_NODES = "remote_transaction.c"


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


def is_node_away(error: psycopg.Error) -> bool:
    """True if a statement failed because another node of the cluster did."""
    source, code = error.diag.source_file, error.sqlstate or ""
    return source == _COMMITS_ON_NODES or (
        source in _REPORTS_NODES and code.startswith(("08", "57P"))
    )


def may_have_lost_node(error: psycopg.Error) -> bool:
    """A connection that ends in mid-statement has the same code as a node's internal error."""
    return error.sqlstate == "XX000" and error.diag.source_file in _REPORTS_NODES


def detail_of(notice: psycopg.errors.Diagnostic) -> str | None:
    """Citus puts a node's detail in the message, and the node's name in its place."""
    if notice.source_file != "worker_log_messages.c":
        return notice.message_detail
    relayed = (notice.message_primary or "").rpartition("\nDETAIL:  ")[2]
    return re.split(r"\n(?:HINT|CONTEXT):  ", relayed)[0]
