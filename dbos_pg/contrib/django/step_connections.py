"""Django's connections in a worker: each attempt of a step has them as a request does.

A worker has far more threads than a database has connections. So a step waits for its turn when it
first connects, and leaves nothing open on its thread when it ends.
"""

import asyncio
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async
from django.db import Error, connections
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg import IsolationLevel
from psycopg.pq import TransactionStatus
from psycopg_pool import PoolTimeout

import dbos_pg as dbos
from dbos_pg.contrib.django.database import is_under_test
from dbos_pg.contrib.django.settings import setting

# psycopg_pool's size, unless it is told another.
_USUAL_POOL_SIZE = 4

_in_workflow = ContextVar("dbos_pg django workflow", default=False)
_current_turn: ContextVar["_Turn | None"] = ContextVar("dbos_pg django turn", default=None)
# By alias, the persistent connections that no step has now, each with the time that it expires.
_idle: defaultdict[str, list[tuple[Any, float | None]]] = defaultdict(list)
os.register_at_fork(after_in_child=_idle.clear)
# Those that steps opened on threads which outlive them, as `asyncio.to_thread`'s do.
_strays: set[Any] = set()


class StepConnections(dbos.Middleware):
    @contextmanager
    def workflow(self, run: dbos.RunInfo, /) -> Iterator[None]:
        _in_workflow.set(True)
        yield

    def step(self, attempt: dbos.AttemptInfo, /) -> Any:
        return _async_turn() if attempt.is_async else turn()


@contextmanager
def turn() -> Iterator[None]:
    """The connections that this thread opens in the block count to the limit, and end with it."""
    outer = _current_turn.get()
    if not _in_workflow.get() or (outer is not None and not outer.is_over):
        yield
        return
    token = _current_turn.set(own := _Turn())
    own.take_thread()
    try:
        yield
    finally:
        _current_turn.reset(token)
        own.end()


@asynccontextmanager
async def _async_turn() -> AsyncIterator[None]:
    token = _current_turn.set(own := _Turn())
    is_cut_short = True
    # As for an ASGI request, the ORM gets a thread that no other step's queries can hold up.
    async with ThreadSensitiveContext() as context:
        executor = ThreadPoolExecutor(1, initializer=own.take_thread)
        SyncToAsync.context_to_thread_executor[context] = executor
        try:
            yield
            is_cut_short = False
        finally:
            _current_turn.reset(token)
            own.is_over = not is_cut_short
            # A query that was cancelled may still be on its way to connect.
            if is_cut_short or own.has_begun:
                await asyncio.shield(sync_to_async(own.end)())


class _Turn:
    def __init__(self) -> None:
        self.has_begun = self.is_over = False
        self._lock = threading.Lock()
        self._has_place = False
        self._thread: threading.Thread | None = None
        self.opened: list[Any] = []
        # Another step may be using one, so it can only be told to check before its next query.
        for stray in list(_strays):
            if stray.connection is None:
                _strays.discard(stray)
            elif not stray.in_atomic_block:
                stray.health_check_enabled, stray.health_check_done = True, False

    def take_thread(self) -> None:
        self._thread = threading.current_thread()

    def begin(self) -> None:
        self.has_begun = True
        # Any other is shared, and a step that has a place may need it before it can give that up.
        if self._thread is not threading.current_thread():
            return
        with self._lock:
            if self._has_place or self.is_over:
                return
            while not _places().acquire(timeout=1):
                _stop_if_abandoned()
            self._has_place = True
        _stop_if_abandoned()

    def end(self) -> None:
        try:
            for connection in connections.all(initialized_only=True):
                _put_away(connection)
                # What it has noted of its session would be wrong for the next one.
                del connections[connection.alias]
            _strays.update(each for each in self.opened if each.connection is not None)
        finally:
            self.is_over = True
            with self._lock:
                if self._has_place:
                    _places().release()


def watch_connects() -> None:
    """Django has no signal before a connect. Outside our workflows this changes nothing."""
    connect = BaseDatabaseWrapper.connect
    if hasattr(connect, "is_watched"):
        return
    _places()

    @functools.wraps(connect)
    def watched(connection: Any) -> None:
        own = _current_turn.get()
        if own is None and _in_workflow.get():
            raise dbos.DBOSError(
                "a workflow's body cannot use the database, since a replay would repeat its "
                "writes and read other rows: do it in a step, or in a transaction"
            )
        if own is None or own.is_over or asyncio._get_running_loop():
            connect(connection)
        else:
            own.begin()
            own.opened.append(connection)
            _connect_alive(connection, connect)

    vars(watched)["is_watched"] = True
    BaseDatabaseWrapper.connect = watched


@functools.cache
def _places() -> threading.Semaphore:
    """One for all aliases, so that no two steps hold one each and wait for the other."""
    sizes = [setting("STEP_CONNECTIONS")]
    for database in connections.settings.values():
        # A step that waited in Django's pool would fail at its timeout.
        if pool := database["OPTIONS"].get("pool"):
            given = pool if isinstance(pool, dict) else {}
            sizes.append(given.get("max_size") or given.get("min_size", _USUAL_POOL_SIZE))
    return threading.Semaphore(min(sizes))


def _stop_if_abandoned() -> None:
    if dbos.cancellation_token().cancelled:
        raise dbos.DBOSError("the step was abandoned while it waited for a connection")


def _connect_alive(connection: Any, connect: Callable[[Any], None]) -> None:
    """A connection that has been idle may have been lost in a failover."""
    while kept := _take_idle(connection.alias):
        driver, close_at = kept
        connection.connection = driver
        if (close_at is None or time.monotonic() < close_at) and connection.is_usable():
            _connect_with(driver, connection, connect)
            connection.close_at = close_at
            return
        _close(connection)
    if connection.vendor == "postgresql" and (pool := connection.pool) is not None:
        pool.open()
        with suppress(PoolTimeout):
            # With CONN_HEALTH_CHECKS it pauses ever longer after each dead one, until its timeout.
            connection.connection = driver = pool.getconn(timeout=1)
            if connection.is_usable():
                _connect_with(driver, connection, connect)
                return
            _close(connection)
        pool.check()
    connect(connection)


def _connect_with(driver: Any, connection: Any, connect: Callable[[Any], None]) -> None:
    """Django sets it up as it does one from its pool."""
    if (level := connection.settings_dict["OPTIONS"].get("isolation_level")) is not None:
        driver.isolation_level = level
    connection.isolation_level = IsolationLevel(level or IsolationLevel.READ_COMMITTED)
    vars(connection)["get_new_connection"] = lambda params: driver
    try:
        connect(connection)
    finally:
        del vars(connection)["get_new_connection"]


def _take_idle(alias: str) -> tuple[Any, float | None] | None:
    with suppress(IndexError):
        return _idle[alias].pop()
    return None


def _put_away(connection: Any) -> None:
    if connection.connection is None:
        return
    with suppress(Error):
        connection.close_if_unusable_or_obsolete()
    # A test's database cannot be dropped while a connection to it is kept.
    if _is_reusable(connection) and not is_under_test():
        _idle[connection.alias].append((connection.connection, connection.close_at))
        connection.connection = None
    else:
        _close(connection)


def _is_reusable(connection: Any) -> bool:
    return bool(
        connection.connection is not None
        and connection.vendor == "postgresql"
        and connection.autocommit
        and connection.connection.info.transaction_status == TransactionStatus.IDLE
    )


def _close(connection: Any) -> None:
    with suppress(Error):
        connection.close()
    connection.connection = None
