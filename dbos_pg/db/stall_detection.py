"""Cuts pooled connections that have stalled. They run users' statements, which may take any time,
so silence alone proves nothing: the server is asked whether it is still at work."""

import logging
import os
import selectors
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import closing, suppress

import psycopg

from dbos_pg.core.threads import Repeater
from dbos_pg.db.calls import Call
from dbos_pg.db.connection import Connection, Settings, open_connection
from dbos_pg.db.silence_timeout import Watched
from dbos_pg.errors import DatabaseUnavailable

logger = logging.getLogger("dbos_pg")

SILENCE_SECONDS = 3
LOOK_SECONDS = 1
# Asking costs a connection, so a statement that is only slow is asked about less often.
SLOW_LOOK_SECONDS = 3


class StallDetector:
    def __init__(self, settings: Settings) -> None:
        self._settings = Settings(settings, connect_timeout=2)
        self._watched: weakref.WeakSet[Watched] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._suspects: set[tuple[Watched, float | None]] = set()
        self._is_closing = False
        self._thread = Repeater("stall detection", self._look)
        self._thread.start()

    def watch(self, connection: Watched) -> None:
        with self._lock:
            self._watched.add(connection)

    def close(self) -> None:
        """A stalled transaction must not keep its locks, nor its thread, after we have gone.

        So the watch goes on for as long as a thread that has outlasted us has a connection.
        """
        self._is_closing = True
        if not self._is_needed():
            self._thread.stop(timeout=1)
        if silent := self._silent_for(LOOK_SECONDS):
            self._cut(silent)

    def _is_needed(self) -> bool:
        with self._lock:
            watched = list(self._watched)
        return any(isinstance(each, psycopg.Connection) and not each.closed for each in watched)

    def _look(self) -> float:
        if self._is_closing and not self._is_needed():
            self._thread.stop()
            return 0
        silent = self._silent_for(SILENCE_SECONDS)
        if not silent:
            return LOOK_SECONDS
        stalled = self._ask(_stalled, silent)
        # It takes two looks, since at one a slow statement's reply may be on its way.
        earlier, self._suspects = self._suspects, {(each, each.heard_at) for each in stalled}
        if confirmed := [each for each, heard_at in earlier & self._suspects if heard_at]:
            self._cut(confirmed)
        return LOOK_SECONDS if stalled else SLOW_LOOK_SECONDS

    def _silent_for(self, seconds: float) -> list[Watched]:
        since = time.monotonic() - seconds
        with self._lock:
            watched = list(self._watched)
        return [
            each
            for each in watched
            if (each.heard_at or since) < since and not _has_unread_reply(each)
        ]

    def _cut(self, silent: list[Watched]) -> None:
        for connection in self._ask(end_stalled, silent):
            logger.warning(
                "the connection to backend %s had stalled, and is closed", connection.pid
            )
            # Unlike closing it, this is safe while another thread waits on it, and wakes that one.
            with suppress(OSError, psycopg.Error), _socket_of(connection) as peer:
                peer.shutdown(socket.SHUT_RDWR)

    def _ask(
        self, question: Callable[[Connection, list[Watched]], list[Watched]], silent: list[Watched]
    ) -> list[Watched]:
        try:
            with closing(open_connection(self._settings, SILENCE_SECONDS)) as connection:
                return question(connection, silent)
        except (DatabaseUnavailable, psycopg.OperationalError):
            return []


def end_stalled(connection: Connection, silent: Iterable[Watched]) -> list[Watched]:
    """Ends those of the sessions that wait for us, and so frees their locks."""
    return _stalled(connection, silent, should_end=True)


def _stalled(
    connection: Connection, silent: Iterable[Watched], should_end: bool = False
) -> list[Watched]:
    # Behind a pooler a connection has no one session, and a standby knows only its own.
    by_pid = {
        each.pid or each.info.backend_pid: each
        for each in silent
        if each.standby_id == connection.standby_id and (each.pid or not each.closed)
    }
    if connection.is_pooled or not by_pid:
        return []
    call = Call("_end_stalled_sessions" if should_end else "_stalled_sessions", p_pids=list(by_pid))
    return [by_pid[pid] for (pid,) in connection.rows(call.statement, call.parameters)]


def _has_unread_reply(connection: Watched) -> bool:
    """Then the silence is our own: a step is blocking the event loop."""
    try:
        with _socket_of(connection) as peer, selectors.DefaultSelector() as selector:
            selector.register(peer, selectors.EVENT_READ)
            return bool(selector.select(0))
    except (OSError, psycopg.Error):
        return True


def _socket_of(connection: Watched) -> socket.socket:
    peer = socket.socket(fileno=os.dup(connection.fileno()))
    if connection.closed:
        # The number may have gone to another socket meanwhile.
        peer.close()
    return peer
