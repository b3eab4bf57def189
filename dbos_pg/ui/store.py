"""One request's connection and transaction.

There is no pool, because a mounted app is never told to start or to shut down.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.rows import namedtuple_row
from psycopg.types.datetime import TimestamptzLoader

from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection, Settings, open_connection, unavailable
from dbos_pg.db.database import explained
from dbos_pg.errors import DBOSError, SchemaError

Row = Any

TIMEOUT_SECONDS = 15
NEVER = datetime.max.replace(tzinfo=UTC)
_SETTINGS = (
    f"set local statement_timeout = '{TIMEOUT_SECONDS}s'; set local jit = off; "
    "set local timezone = 'UTC'; set local datestyle = 'ISO'; "
    "set local intervalstyle = 'postgres'; set local client_min_messages = warning"
)


class Forbidden(DBOSError):
    """The dashboard's database role lacks a right."""


class Store:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # The code of each.
        self.warnings: list[str] = []
        connection.add_notice_handler(lambda notice: self.warnings.append(notice.sqlstate or ""))

    def query(self, statement: str, *parameters: object) -> list[Row]:
        return self._connection.rows(statement, parameters, row_factory=namedtuple_row)

    def call(self, function: str, columns: str = "*", /, **arguments: object) -> list[Row]:
        call = Call(function, **arguments)
        return self.query(f"select {columns} from ({call.statement}) as called", *call.parameters)

    def now(self) -> datetime:
        """The engine's clock, which every stored time is on."""
        now: datetime = self.query("select dbos._to_timestamp(dbos._now_ms()) as now")[0].now
        return now


@contextmanager
def open_store(settings: Settings) -> Iterator[Store]:
    with open_connection(settings, patience=2 * TIMEOUT_SECONDS) as connection:
        connection.prepare_threshold = None
        connection.adapters.register_loader("timestamptz", _InstantLoader)
        try:
            with connection.transaction():
                connection.execute(_SETTINGS)
                yield Store(connection)
        except psycopg.Error as error:
            raise _explained(error) from None


def _explained(error: psycopg.Error) -> Exception:
    match error:
        case psycopg.errors.QueryCanceled():
            return DBOSError(
                f"the database took over {TIMEOUT_SECONDS} s. Try again, or with a shorter period."
            )
        case psycopg.errors.InsufficientPrivilege():
            return Forbidden(f"{error.diag.message_primary}. Grant more with dbos.grant_access.")
        case psycopg.errors.UndefinedFunction() | psycopg.errors.UndefinedTable():
            return SchemaError("the dbos schema is missing or out of date. Run `dbos-pg migrate`.")
        case psycopg.OperationalError():
            return unavailable(error)
    return explained(error)


class _InstantLoader(TimestamptzLoader):
    def load(self, data: Buffer) -> datetime:
        return NEVER if bytes(data).endswith(b"infinity") else super().load(data)
