"""A connection that one thread keeps for itself, and reopens for as long as it takes."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import timeout_from_conninfo

from dbos_pg.db.calls import Call, as_refusal, is_outage
from dbos_pg.db.connection import Connection, Settings, open_connection
from dbos_pg.db.stall_detection import end_stalled
from dbos_pg.errors import DatabaseUnavailable, NotLaunched

logger = logging.getLogger("dbos_pg")


class Link:
    """Only for calls that are safe to repeat.

    No call is made until `is_ready`, which is told whether the link is about to connect, and
    must block for a moment before it says no. Errors in `passes_on` are not waited out.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        patience: float,
        on_connect: Callable[[Connection], None] | None = None,
        is_ready: Callable[[bool], bool] = lambda is_connecting: True,
        is_urgent: bool = False,
        passes_on: tuple[type[psycopg.Error], ...] = (),
    ) -> None:
        self._name, self._settings, self._patience = name, settings, patience
        self._on_connect, self._is_ready = on_connect, is_ready
        self._is_urgent, self._passes_on = is_urgent, passes_on
        self._connection: Connection | None = None
        # The server may not know that this connection was given up.
        self._last: Connection | None = None
        self._is_closing = threading.Event()
        self._in_use = threading.RLock()

    @property
    def is_connected(self) -> bool:
        """As far as its last call showed."""
        return self._connection is not None and self._connection is self._last

    def call(self, call: Call) -> list[Any]:
        return self.rows(call.statement, call.parameters)

    def rows(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        return self.use(lambda connection: connection.rows(statement, parameters))

    def use(self, action: Callable[[Connection], list[Any]]) -> list[Any]:
        """Raises NotLaunched if the link is closed before the database answers."""
        pause, patience = 0.0, self._patience
        with self._in_use:
            while not (self._is_closing.wait(pause) if pause else self._is_closing.is_set()):
                if not self._is_ready(self._connection is None):
                    continue
                try:
                    return self._attempt(action, patience)
                except DatabaseUnavailable as error:
                    self._disconnect()
                    if pause == 0:
                        logger.warning("the %s connection failed; retrying: %s", self._name, error)
                pause = min(pause * 2 + 0.02, 0.5)
                # A call that is only slow must get through in the end.
                patience = min(patience * 1.5, 10 * self._patience)
            self._disconnect()
        raise NotLaunched("the app was shut down")

    def close(self) -> None:
        self._is_closing.set()
        # A thread that is still in a call disconnects when it comes back.
        if self._in_use.acquire(timeout=1):
            self._disconnect()
            self._in_use.release()

    def _attempt(self, action: Callable[[Connection], list[Any]], patience: float) -> list[Any]:
        is_new = self._connection is None
        connection = self._connection = self._connection or self._open(patience)
        connection.patience = patience
        try:
            if is_new:
                self._prepare(connection)
                is_new = False
            return action(connection)
        except psycopg.Error as error:
            if is_outage(error, connection) and not isinstance(error, self._passes_on):
                raise DatabaseUnavailable(" ".join(str(error).split())) from None
            raise as_refusal(error, connection.schema) or error from None
        finally:
            if is_new or self._is_closing.is_set():
                self._disconnect()

    def _open(self, patience: float) -> Connection:
        settings = self._settings
        if self._is_urgent:
            # An attempt that began in an outage may hang on after it.
            seconds = min(timeout_from_conninfo(settings), max(round(patience), 2))
            settings = Settings(settings, connect_timeout=seconds)
        return open_connection(settings, patience)

    def _prepare(self, connection: Connection) -> None:
        if not connection.is_pooled:
            # Patience bounds our calls. Under a role's timeout, a large claim could fail for ever.
            connection.execute("set statement_timeout = 0", prepare=False)
        last, self._last = self._last, connection
        if last is not None:
            # A role that may not end it must still get its new connection.
            with suppress(psycopg.errors.InsufficientPrivilege):
                end_stalled(connection, [last])
        if self._on_connect is not None:
            self._on_connect(connection)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
