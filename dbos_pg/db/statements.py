"""Runs a statement that is a transaction of its own, straight through libpq.

A psycopg cursor would take three times the CPU, and every lone step and enqueue comes this way.
"""

import re
import secrets
import select
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import InvalidSqlStatementName, error_from_result
from psycopg.pq import ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from dbos_pg.db.silence_timeout import WatchedConnection

# Further statements are planned at each call. Only listings, by their filters, make so many.
MOST_PREPARED = 100
LOOK_MILLISECONDS = 100
CANCEL_SECONDS = 5


class Statements:
    def __init__(self, connection: WatchedConnection) -> None:
        self._connection, self._libpq = connection, connection.pgconn
        self._adapters = Transformer(connection)
        self._names: dict[tuple[str, Sequence[int] | None], bytes] = {}
        self._socket = connection.fileno()
        self._poll = select.poll()
        self._poll.register(self._socket, select.POLLIN)

    def rows(self, statement: str, parameters: Sequence[object]) -> list[Any]:
        """The statement has `%s` for each parameter."""
        adapters = self._adapters
        with self._connection.lock:
            values = adapters.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
            try:
                result = self._execute(statement, values)
            except InvalidSqlStatementName:
                # The session has lost it, and nobody has said so.
                self._names.pop((statement, adapters.types), None)
                result = self._execute(statement, values)
            adapters.set_pgresult(result)
            try:
                return adapters.load_rows(0, result.ntuples, tuple)
            finally:
                # It may be large.
                adapters.set_pgresult(None)

    def forget(self) -> None:
        self._names.clear()

    def _execute(self, statement: str, values: Sequence[Any]) -> PGresult:
        libpq, types, formats = self._libpq, self._adapters.types, self._adapters.formats
        try:
            if name := self._names.get((statement, types)) or self._prepare(statement, types):
                libpq.send_query_prepared(name, values, formats)
            else:
                libpq.send_query_params(_numbered(statement), values, types, formats)
            return self._result()
        except BaseException:
            if libpq.transaction_status == TransactionStatus.ACTIVE:
                self._give_up()
            raise

    def _prepare(self, statement: str, types: Sequence[int] | None) -> bytes | None:
        if self._connection.prepare_threshold is None or len(self._names) >= MOST_PREPARED:
            return None
        name = f"dbos_pg_{secrets.token_hex(8)}".encode()
        self._libpq.send_prepare(name, _numbered(statement), types)
        self._result()
        self._names[statement, types] = name
        return name

    def _result(self) -> PGresult:
        libpq, results = self._libpq, []
        self._connection.heard_at = time.monotonic()
        try:
            if libpq.flush():
                self._send_rest()
            while True:
                while libpq.is_busy():
                    self._wait()
                if (result := libpq.get_result()) is None:
                    break
                results.append(result)
        except psycopg.OperationalError:
            # A server that ends a session says why before it hangs up.
            if not any(each.status == ExecStatus.FATAL_ERROR for each in results):
                raise
        finally:
            self._connection.heard_at = None
        # The rows come before the commit, which may yet fail.
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise error_from_result(result)
        return results[0]

    def _send_rest(self) -> None:
        self._poll.modify(self._socket, select.POLLIN | select.POLLOUT)
        try:
            while self._libpq.flush():
                self._wait()
        finally:
            self._poll.modify(self._socket, select.POLLIN)

    def _wait(self) -> None:
        if self._poll.poll(LOOK_MILLISECONDS):
            self._connection.heard_at = time.monotonic()
        else:
            self._connection.check_patience()
        self._libpq.consume_input()

    def _give_up(self) -> None:
        """After Ctrl-C, say. Leaves the connection idle, or else closed."""
        connection, patience = self._connection, self._connection.patience
        connection.patience = CANCEL_SECONDS
        try:
            with suppress(psycopg.Error):
                connection.cancel_safe(timeout=CANCEL_SECONDS)
                self._result()
        finally:
            connection.patience = patience
            if self._libpq.transaction_status == TransactionStatus.ACTIVE:
                self._libpq.finish()


def _numbered(statement: str) -> bytes:
    numbers = count(1)
    return re.sub(
        "%[s%]", lambda mark: f"${next(numbers)}" if mark[0] == "%s" else "%", statement
    ).encode()
