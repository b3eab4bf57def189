"""Calls on a connection of the caller's, inside a transaction that we never commit."""

import asyncio
import inspect
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from dbos_pg.core.operations import Operation
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import log_notice
from dbos_pg.db.database import explained
from dbos_pg.db.schema_name import rename_statement
from dbos_pg.errors import InvalidArgument

_Driver = psycopg.Connection[Any] | psycopg.AsyncConnection[Any]


def call_in_transaction(connection: Any, call: Call, schema: str) -> Operation[list[Any]]:
    """A refusal leaves the transaction usable, since ORMs would "commit" an aborted one."""
    driver: _Driver = yield _Unwrap(connection)
    is_guarded = not driver.autocommit or driver.info.transaction_status != TransactionStatus.IDLE
    if is_guarded:
        yield Execute(driver, "savepoint dbos_pg")
    driver.add_notice_handler(log_notice)
    try:
        rows: list[Any] = yield Execute(
            driver, rename_statement(call.statement, schema), call.parameters
        )
    except psycopg.Error as error:
        if is_guarded and not driver.closed:
            yield Execute(driver, "rollback to savepoint dbos_pg")
            yield Execute(driver, "release savepoint dbos_pg")
        raise explained(error, schema) from None
    finally:
        driver.remove_notice_handler(log_notice)
    if is_guarded:
        yield Execute(driver, "release savepoint dbos_pg")
    return rows


class _Unwrap:
    """Finds psycopg's connection under SQLAlchemy's or Django's, without importing either."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def perform(self) -> _Driver:
        if inspect.iscoroutinefunction(getattr(self._connection, "commit", None)):
            raise InvalidArgument("connection is async, so use the call that ends in _async")
        return _driver_of(self._connection)

    async def perform_async(self) -> _Driver:
        if hasattr(self._connection, "run_sync"):
            return await self._connection.run_sync(_driver_of)  # type: ignore[no-any-return]
        return _driver_of(self._connection)


def _driver_of(connection: Any) -> _Driver:
    found = connection
    if hasattr(found, "ensure_connection"):  # Django
        found.validate_no_broken_transaction()
        found.ensure_connection()
        found = found.connection
    elif hasattr(found, "get_bind"):  # a SQLAlchemy session
        found = found.connection()
    if hasattr(found, "exec_driver_sql"):  # a SQLAlchemy connection
        # Its commit() does nothing unless it knows that a transaction has begun.
        if not found.in_transaction():
            found.begin()
        found = found.connection.driver_connection
    if not isinstance(found, psycopg.Connection | psycopg.AsyncConnection):
        raise InvalidArgument(
            "connection must be psycopg 3's, or SQLAlchemy's or Django's over it, "
            f"not {type(found).__module__}.{type(found).__name__}"
        )
    return found


class Execute:
    """Gives the rows of all its statements, in order."""

    def __init__(self, driver: _Driver, statement: str, parameters: Any = None) -> None:
        self._driver, self._statement, self._parameters = driver, statement, parameters

    def perform(self) -> list[Any]:
        assert isinstance(self._driver, psycopg.Connection)
        with psycopg.Cursor(self._driver, row_factory=tuple_row) as cursor:
            # Several statements in one cannot be prepared, whatever the connection's threshold.
            prepare = None if self._parameters else False
            cursor.execute(self._statement, self._parameters, prepare=prepare)
            rows = []
            while True:
                rows += cursor.fetchall() if cursor.rownumber is not None else []
                if not cursor.nextset():
                    return rows

    async def perform_async(self) -> list[Any]:
        if isinstance(self._driver, psycopg.Connection):
            return await asyncio.to_thread(self.perform)
        async with psycopg.AsyncCursor(self._driver, row_factory=tuple_row) as cursor:
            await cursor.execute(self._statement, self._parameters)
            rows = []
            while True:
                rows += await cursor.fetchall() if cursor.rownumber is not None else []
                if not cursor.nextset():
                    return rows
