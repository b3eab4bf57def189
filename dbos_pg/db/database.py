"""Calls from users' threads and tasks, over a pool."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from dbos_pg.core.threads import ThreadPool
from dbos_pg.db.calls import Call, as_refusal, is_outage, is_stale_statement
from dbos_pg.db.connection import Connection, Settings, unavailable
from dbos_pg.db.schema_name import not_installed
from dbos_pg.db.stall_detection import StallDetector
from dbos_pg.errors import DatabaseUnavailable, NotLaunched

T = TypeVar("T")
WAIT_FOR_CONNECTION_SECONDS = 10


class ReplyLost(DatabaseUnavailable):
    """The connection failed during a call, which may or may not have taken effect."""


class CallCancelled(DatabaseUnavailable):
    """A limit on time or temporary files, or an operator, ended the call, which had no effect."""


class Offload:
    """Blocking work, which a task hands to a thread. A cancelled task does not stop it."""

    def __init__(self, threads: ThreadPool, work: Callable[[], Any]) -> None:
        self._threads = threads
        self.perform = work

    async def perform_async(self) -> Any:
        return await self._threads.promise(self.perform).perform_async()


class Database:
    def __init__(self, settings: Settings, pool_size: int, stall_detector: StallDetector) -> None:
        def configure(connection: Connection) -> None:
            stall_detector.watch(connection)
            connection.configure()

        self._threads = ThreadPool("calls", pool_size)
        self._pool = ConnectionPool(
            connection_class=Connection,
            kwargs=settings,
            configure=configure,
            min_size=0,
            max_size=pool_size,
            timeout=WAIT_FOR_CONNECTION_SECONDS,
            # The pool's pauses between attempts double until this.
            reconnect_timeout=2,
            num_workers=1,
            open=True,
        )

    def call(self, call: Call, **cursor: Any) -> Offload:
        """An effect that gives the call's rows."""
        return self.use(
            lambda connection: connection.rows(call.statement, call.parameters, **cursor)
        )

    def use(self, action: Callable[[Connection], Any], *, may_repeat: bool = True) -> Offload:
        """An action that must not be repeated raises ReplyLost if its reply is lost."""

        return Offload(self._threads, lambda: self._use(action, may_repeat))

    def close(self) -> None:
        self._pool.close()
        self._threads.close(timeout=1)

    def _use(self, action: Callable[[Connection], T], may_repeat: bool) -> T:
        began_at, has_failed = time.monotonic(), False
        if not may_repeat:
            self._pool.check()
        while True:
            connection = self._borrow()
            try:
                return action(connection)
            except psycopg.Error as error:
                if (cancelled := _cancelled(error)) or not is_outage(error, connection):
                    raise cancelled or explained(error, connection.schema) from None
                is_in_doubt = connection.closed or (error.sqlstate or "").startswith("08")
                connection.close()
                if is_in_doubt and not may_repeat:
                    raise _reply_lost(error) from None
                # These never ran, and fail once on each connection that is left from before.
                is_left_over = is_stale_statement(error) or (
                    isinstance(error, psycopg.errors.ReadOnlySqlTransaction)
                    and connection.opened_at < began_at
                )
                if not is_left_over:
                    if has_failed:
                        raise unavailable(error) from None
                    has_failed = True
            finally:
                self._pool.putconn(connection)
            # After a restart every idle connection is dead, though the server is back.
            self._pool.check()

    def _borrow(self) -> Connection:
        # Each request makes the pool try the server anew, which one long wait would not.
        for _ in range(WAIT_FOR_CONNECTION_SECONDS * 2):
            try:
                return self._pool.getconn(timeout=0.5)
            except PoolTimeout:
                continue
            except PoolClosed:
                raise NotLaunched("the app or client was closed") from None
        raise unavailable(TimeoutError(f"no connection within {WAIT_FOR_CONNECTION_SECONDS} s"))


def _cancelled(error: psycopg.Error) -> CallCancelled | None:
    if not isinstance(
        error, psycopg.errors.QueryCanceled | psycopg.errors.ConfigurationLimitExceeded
    ):
        return None
    return CallCancelled(f"the call had no effect: {error.diag.message_primary}")


def _reply_lost(error: Exception) -> ReplyLost:
    cause = " ".join(str(error).split())
    return ReplyLost(f"the connection failed, and the call may have taken effect: {cause}")


def explained(error: psycopg.Error, schema: str) -> Exception:
    if isinstance(error, psycopg.errors.InvalidSchemaName):
        return not_installed(schema)
    return as_refusal(error, schema) or error
