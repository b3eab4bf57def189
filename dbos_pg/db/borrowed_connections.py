"""Calls on a connection that a framework lends, in whatever transaction it has open."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

import psycopg
from psycopg.pq import Format, TransactionStatus
from psycopg.rows import tuple_row

from dbos_pg.db.connection import Connection, cursor_class, log_notice
from dbos_pg.db.database import explained

T = TypeVar("T")


class ConnectionSource(ABC):
    """A framework's database. An app that has one starts, sends and reads without a launch."""

    @abstractmethod
    def url(self) -> str:
        """Where a worker connects. It is asked at each launch."""

    @abstractmethod
    def in_transaction(self) -> bool:
        """Whether the caller has a transaction open, which the app's calls must join."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[psycopg.Connection[Any]]:
        """The caller's connection, for one call. The app never commits or closes it."""

    async def to_thread(self, function: Callable[[], T]) -> T:
        """Call `function` on the thread that has an async caller's connection."""
        return await asyncio.to_thread(function)


class OnCallersThread:
    def __init__(self, source: ConnectionSource, work: Callable[[], Any]) -> None:
        self._source, self.perform = source, work

    async def perform_async(self) -> Any:
        return await self._source.to_thread(self.perform)


def use_borrowed(source: ConnectionSource, schema: str, action: Callable[[Connection], T]) -> T:
    """A refusal leaves the transaction usable, since ORMs would "commit" an aborted one."""
    with source.lend() as driver:
        borrowed = _Borrowed(driver, schema)
        driver.add_notice_handler(log_notice)
        try:
            borrowed.guard("savepoint dbos_pg")
            try:
                return action(cast(Connection, borrowed))
            finally:
                if driver.info.transaction_status == TransactionStatus.INERROR:
                    borrowed.guard("rollback to savepoint dbos_pg")
                borrowed.guard("release savepoint dbos_pg")
        except psycopg.Error as error:
            raise explained(error, schema) from None
        finally:
            driver.remove_notice_handler(log_notice)


class _Borrowed:
    """What actions use of a `Connection`, whatever cursors and loaders the lender prefers."""

    def __init__(self, driver: psycopg.Connection[Any], schema: str) -> None:
        self._driver, self.schema = driver, schema
        is_idle = driver.info.transaction_status == TransactionStatus.IDLE
        self._in_transaction = not (driver.autocommit and is_idle)

    def guard(self, statement: str) -> None:
        if self._in_transaction and not self._driver.closed:
            self.execute(statement)

    def cursor(self, *, binary: bool = False, row_factory: Any = tuple_row) -> psycopg.Cursor[Any]:
        cursor = cursor_class(self.schema)(self._driver, row_factory=row_factory)
        cursor.format = Format.BINARY if binary else Format.TEXT
        for name in ("json", "jsonb", "timestamptz"):
            usual = psycopg.adapters.get_loader(psycopg.adapters.types[name].oid, cursor.format)
            assert usual is not None
            cursor.adapters.register_loader(name, usual)
        return cursor

    def execute(self, statement: str, parameters: Any = None) -> psycopg.Cursor[Any]:
        return self.cursor().execute(statement, parameters)

    def rows(self, statement: str, parameters: Any, **cursor: Any) -> list[Any]:
        return self.cursor(**cursor).execute(statement, parameters).fetchall()

    def transaction(self) -> AbstractContextManager[object]:
        # psycopg would commit a transaction that its owner has opened but not yet used.
        return nullcontext() if self._in_transaction else self._driver.transaction()
