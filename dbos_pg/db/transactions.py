"""Connections for transaction steps. They have pools of their own, since users' code holds them."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable
from typing import Any, NamedTuple, NoReturn

import psycopg
from psycopg.pq import TransactionStatus
from psycopg.rows import TupleRow, tuple_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolTimeout

from dbos_pg.db.connection import Settings, for_psycopg, track
from dbos_pg.db.silence_timeout import Watched, WatchedConnection
from dbos_pg.db.stall_detection import StallDetector
from dbos_pg.errors import InvalidArgument


def refuse_to_end(verb: str) -> NoReturn:
    raise InvalidArgument(
        f"a transaction step cannot {verb}: it commits with its checkpoint when the body returns, "
        "and rolls back if the body raises"
    )


class StepConnection(WatchedConnection):
    reset: str | None = None
    role = "none"

    def commit(self) -> None:
        refuse_to_end("commit")

    def rollback(self) -> None:
        refuse_to_end("roll back")


class AsyncStepConnection(Watched, psycopg.AsyncConnection[TupleRow]):
    reset: str | None = None
    role = "none"

    async def commit(self) -> None:
        refuse_to_end("commit")

    async def rollback(self) -> None:
        refuse_to_end("roll back")


AnyConnection = StepConnection | AsyncStepConnection


class TransactionPools:
    """As an effect, gives a connection of the driver's own kind, or None if there is none yet."""

    reuses_sessions = True

    def __init__(self, settings: Settings, size: int, stall_detector: StallDetector) -> None:
        self._stall_detector = stall_detector
        self._options: dict[str, Any] = {
            # Preparing would fail behind a pooler.
            "kwargs": {**for_psycopg(settings), "prepare_threshold": None},
            "min_size": 0,
            "max_size": size,
            "timeout": 1,
            "reconnect_timeout": 2,
            "num_workers": 1,
        }
        self._lock = threading.Lock()
        self._is_closed = False
        self._pool: ConnectionPool[Any] | None = None
        self._async_pool: AsyncConnectionPool[Any] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def perform(self) -> StepConnection | None:
        with self._lock:
            if self._is_closed:
                return None
            if self._pool is None:
                self._pool = ConnectionPool(
                    connection_class=StepConnection, configure=track, open=True, **self._options
                )
        try:
            connection: StepConnection = self._pool.getconn()
        except PoolTimeout:
            return None
        self._stall_detector.watch(connection)
        return connection

    async def perform_async(self) -> AsyncStepConnection | None:
        if self._is_closed:
            return None
        if self._async_pool is None or self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            self._async_pool = AsyncConnectionPool(
                connection_class=AsyncStepConnection, open=False, **self._options
            )
        if self._async_pool.closed:
            await self._async_pool.open()
        try:
            connection: AsyncStepConnection = await self._async_pool.getconn()
        except PoolTimeout:
            return None
        track(connection)
        self._stall_detector.watch(connection)
        return connection

    def give_back(self, connection: AnyConnection) -> "Either":
        if connection.info.transaction_status != TransactionStatus.IDLE:
            connection.pgconn.finish()
        connection.row_factory = tuple_row
        pool: Any = self._pool if isinstance(connection, StepConnection) else self._async_pool
        return Either(pool.putconn, (connection,))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._pool is not None:
            self._pool.close()
        if self._async_pool is not None and self._loop is not None and self._loop.is_running():
            closing = asyncio.run_coroutine_threadsafe(self._async_pool.close(), self._loop)
            concurrent.futures.wait([closing], timeout=1)


class OneConnection:
    """Stands in for the pools outside a workflow, where the event loop may be any."""

    reuses_sessions = False

    def __init__(self, settings: Settings, stall_detector: StallDetector) -> None:
        self._stall_detector = stall_detector
        self._settings: dict[str, Any] = {**for_psycopg(settings), "prepare_threshold": None}

    def perform(self) -> StepConnection:
        connection = StepConnection.connect(**self._settings)
        self._stall_detector.watch(connection)
        track(connection)
        return connection

    async def perform_async(self) -> AsyncStepConnection:
        connection = await AsyncStepConnection.connect(**self._settings)
        self._stall_detector.watch(connection)
        track(connection)
        return connection

    def give_back(self, connection: AnyConnection) -> "Either":
        return Either(connection.close, ())


class Either(NamedTuple):
    """Calls a method that psycopg has in a sync and an async form."""

    method: Any
    args: tuple[Any, ...]

    def perform(self) -> Any:
        return self.method(*self.args)

    def perform_async(self) -> Awaitable[Any]:
        return self.method(*self.args)  # type: ignore[no-any-return]
